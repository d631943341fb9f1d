// Rounds figures for reading. What the service leaves undefined is a dash.

const UNDEFINED = "—";

const written = (value, options) => value.toLocaleString("en-US", options).replaceAll("-", "−").replace("E", "e");
const orDash = (format) => (value) => (value === null ? UNDEFINED : format(value));
const isOrdinary = (size) => size === 0 || (size >= 1e-4 && size < 1e10);
const placesFor = (size, digits) => (size ? Math.max(0, digits - 1 - Math.floor(Math.log10(size))) : 0);

export const count = orDash((value) => written(value, { maximumFractionDigits: 1 }));

/** To so many decimal places, unless it is huge. */
export const fixed = (places) =>
  orDash((value) =>
    Math.abs(value) < 1e10
      ? written(value, { minimumFractionDigits: places, maximumFractionDigits: places })
      : figure(value),
  );

/** To four significant digits, or to the unit if that is more. */
export const figure = orDash((value) =>
  isOrdinary(Math.abs(value))
    ? fixed(placesFor(Math.abs(value), 4))(value)
    : written(value, { notation: "scientific", minimumSignificantDigits: 4, maximumSignificantDigits: 4 }),
);

export const pValue = orDash((value) => (value < 1e-4 ? "< 0.0001" : fixed(4)(value)));

/** One number of places for all of `values`, so that their points line up, unless their sizes are too far apart. */
export function aligned(values) {
  const sizes = values.filter(Boolean).map(Math.abs);
  if (!sizes.length || !sizes.every(isOrdinary)) return figure;
  const places = Math.max(placesFor(Math.min(...sizes), 3), placesFor(Math.max(...sizes), 4));
  return Math.max(...sizes) * 10 ** places < 1e10 ? fixed(places) : figure;
}
