// Labelled controls. Each shows `get()` whenever it is synced, and reports edits to `set`; none holds state.

import { element } from "./dom.js";

const LABELS = {
  where: "Row filter",
  missing: "Incomplete rows",
  missing_values: "Codes for missing",
  at: "Set columns to",
  weight_kind: "Kind of weight",
  variance: "Variance terms",
  covariance: "Standard errors",
  cluster: "Clusters",
  lags: "HAC lags",
  errors: "Error process",
  levels: "Reference levels",
  new_data: "New rows",
  ar1: "AR(1)",
  aic: "AIC",
  bic: "BIC",
};

/** Gives what the page calls one of the API's fields or values. */
export const labelOf = (name) =>
  Object.hasOwn(LABELS, name) ? LABELS[name] : name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

const syncers = new WeakMap();
let made = 0;

/** Brings every control inside `parent` up to date. */
export function sync(parent) {
  for (const view of parent.querySelectorAll(".control")) syncers.get(view)();
}

/**
 * Makes the control of a field from schema.js, which may also have `label`, `placeholder` and one of: `options`, pairs of
 * a value and its text; `ticks`, to choose several; `suggestions`; or `lines`. An empty control is undefined.
 */
export function control(field, get, set) {
  const { name, label = labelOf(name), description = "" } = field;
  const make = field.ticks ? ticks : field.options || field.choices ? menu : textBox;
  const [input, show, ...extras] = make(field, set);
  input.id = field.id ?? `control-${++made}`;
  const caption = field.ticks ? element("legend", {}, label) : element("label", { htmlFor: input.id }, label);
  const view = element(
    field.ticks ? "fieldset" : "div",
    { className: "control", title: description },
    caption,
    input,
    extras,
  );
  view.dataset.field = name;
  view.classList.toggle("wide", Boolean(field.ticks || field.lines || field.wide));
  syncers.set(view, () => show(get()));
  return view;
}

function menu({ options, choices, usual, placeholder, required }, set) {
  const worded = (choice) => (typeof choice === "boolean" ? (choice ? "Yes" : "No") : labelOf(String(choice)));
  const offered = options ?? choices.map((choice) => [choice, worded(choice)]);
  const all = required || usual !== undefined ? offered : [[undefined, placeholder ?? "None"], ...offered];
  const select = element(
    "select",
    {},
    all.map(([value, text]) => element("option", { value: value ?? "" }, text)),
  );
  select.onchange = () => {
    const [value] = all[select.selectedIndex];
    set(value === usual ? undefined : value);
  };
  return [select, (value = usual) => (select.selectedIndex = all.findIndex(([each]) => each === value))];
}

function ticks({ ticks: names }, set) {
  const boxes = names.map((value) => element("input", { type: "checkbox", value }));
  const labels = boxes.map((box, index) => element("label", {}, box, element("bdi", {}, names[index])));
  const list = element("div", { className: "ticks" }, labels);
  list.onchange = () => set(names.filter((_, index) => boxes[index].checked));
  return [list, (chosen = []) => boxes.forEach((box, index) => (box.checked = chosen.includes(names[index])))];
}

// With `isLive`, each key is an edit. Otherwise the text counts once the control is left, or on Enter.
function textBox({ type, usual, placeholder, suggestions, lines, isLive }, set) {
  const isNumber = type === "integer" || type === "number";
  const kind = lines ? { rows: lines } : { type: isNumber ? "number" : "text", step: "any" };
  const plain = {
    spellcheck: false,
    autocapitalize: "off",
    autocomplete: "off",
    placeholder: placeholder ?? usual ?? "",
  };
  const input = element(lines ? "textarea" : "input", { ...kind, ...plain });
  let shown;
  input[isLive ? "oninput" : "onchange"] = () => {
    shown = input.value.trim() === "" ? undefined : isNumber ? Number(input.value) : input.value;
    set(shown);
  };
  const list =
    suggestions &&
    element(
      "datalist",
      { id: `list-${++made}` },
      suggestions.map((value) => element("option", { value })),
    );
  if (list) input.setAttribute("list", list.id);
  const show = (value) => {
    if ((value ?? "") !== (shown ?? "")) input.value = (shown = value) ?? "";
  };
  return [input, show, list];
}
