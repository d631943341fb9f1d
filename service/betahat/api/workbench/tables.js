// The shapes that results take on the page: tables, rows of figures, and notices.

import { element } from "./dom.js";
import { aligned, count, fixed, pValue } from "./numbers.js";

// A column is [field, heading, format]. Without a format, its figures are aligned on the point.
export const DF = ["df", "df", count];
export const F = ["f", "F", fixed(2)];
export const P = ["p_value", "p", pValue];
export const PARTIAL_R2 = ["partial_r_squared", "Partial R²", fixed(3)];
export const uncertaintyColumns = (format) => [
  ["std_error", "Std. error", format],
  ["ci_low", "2.5%", format],
  ["ci_high", "97.5%", format],
];

/** The first column names the rows. A field that a row lacks is blank. */
export function table(label, rows, [[nameField, nameHeading], ...columns]) {
  const formats = columns.map(([field, , format]) => format ?? aligned(rows.map((row) => row[field])));
  const cell = (row, [field], index) => {
    const value = row[field];
    const title = typeof value === "number" ? value : "";
    return element("td", { title }, value !== undefined && formats[index](value, row));
  };
  const headings = [nameHeading, ...columns.map(([, heading]) => heading)];
  const lines = rows.map((row) =>
    element("tr", {}, element("th", { scope: "row" }, row[nameField]), columns.map(cell.bind(null, row))),
  );
  return element(
    "div",
    // Focusable, so that the keyboard can scroll it.
    { className: "scroller", tabIndex: 0, role: "group", ariaLabel: label },
    element(
      "table",
      { ariaLabel: label },
      element("thead", {}, element("tr", {}, headings.map((text) => element("th", { scope: "col" }, text)))),
      element("tbody", {}, lines),
    ),
  );
}

export function coefficientTable(coefficients) {
  const format = aligned(coefficients.flatMap(({ estimate, std_error }) => [estimate, std_error]));
  const columns = [
    ["name", "Coefficient"],
    ["estimate", "Estimate", format],
    ...uncertaintyColumns(format),
    ["t", "t", fixed(2)],
    P,
  ];
  const rows = coefficients.map((row) => (row.aliased ? { ...row, name: `${row.name} (aliased)` } : row));
  return table("Coefficients", rows, columns.filter(([field]) => rows.some((row) => field in row)));
}

/** Headline figures, from [name, text] pairs. */
export const figures = (...pairs) =>
  element(
    "dl",
    { className: "figures" },
    pairs.filter(Boolean).map(([name, text]) => element("div", {}, element("dt", {}, name), element("dd", {}, text))),
  );

/** All of `notices` but those in `shown`, which are on the page already. */
export const noticeList = (notices, shown = []) =>
  notices
    .filter(({ message }) => !shown.some((other) => other.message === message))
    .map(({ message }) => element("p", { className: "notice" }, message));

export const formulaLine = (text) => element("p", { className: "formula" }, text);
