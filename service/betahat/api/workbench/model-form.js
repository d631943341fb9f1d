// The form that says which model to fit, read and written as the API's model fields.

import { byId, fill, option, tick, ticked } from "./dom.js";

const MOST_TICKED_UNASKED = 12;
const DEFAULTS = { covariance: "classical", errors: "independent", where: "" };

export const modelForm = byId("model-form");
const [response, predictors, formula] = ["response", "predictors", "formula"].map(byId);
const settings = Object.keys(DEFAULTS).map(byId);
const { mode } = modelForm.elements;

/** Offers these columns, with a first guess at the model. */
export function offerColumns(columns) {
  const [first = columns[0], ...others] = columns.filter(({ type }) => type === "number");
  fill(response, columns.map(({ name }) => option(name)));
  fill(predictors, columns.map(({ name }) => tick(name)));
  formula.value = "";
  writeModel({ response: first?.name, predictors: others.slice(0, MOST_TICKED_UNASKED).map(({ name }) => name) });
}

export function readModel() {
  const isTyped = mode.value === "formula";
  const model = isTyped ? { formula: formula.value } : { response: response.value, predictors: ticked(predictors) };
  for (const { id, value } of settings) if (value.trim() !== DEFAULTS[id]) model[id] = value;
  return model;
}

export function writeModel(fields) {
  mode.value = "formula" in fields ? "formula" : "columns";
  if ("formula" in fields) {
    formula.value = fields.formula;
  } else {
    const chosen = new Set(fields.predictors);
    response.value = fields.response;
    for (const box of predictors.querySelectorAll("input")) box.checked = chosen.has(box.value);
  }
  for (const control of settings) control.value = fields[control.id] ?? DEFAULTS[control.id];
  refresh();
}

/** Gives someone who has picked columns a formula to start from. */
export function suggestFormula(text) {
  if (mode.value === "columns") formula.value = text;
}

function refresh() {
  byId("by-columns").hidden = mode.value !== "columns";
  byId("by-formula").hidden = !(formula.required = mode.value === "formula");
  for (const box of predictors.querySelectorAll("input")) box.disabled = box.value === response.value;
}

modelForm.addEventListener("change", refresh);
formula.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  modelForm.requestSubmit();
});
