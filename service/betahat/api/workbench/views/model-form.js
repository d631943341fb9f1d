// The form that says which model to fit.

import { fieldsOf } from "../service/schema.js";
import { formulaOf, hasAllLevels } from "../state/model.js";
import { edit, putBack, state } from "../state/store.js";
import { control, sync } from "../widgets/controls.js";
import { button, byId, disclosure, element, fillWhenChanged, hint, onSubmit } from "../widgets/dom.js";

const MOST_REFERENCES = 30;
const isClustered = (covariance) => Boolean(covariance?.startsWith("CR"));

const form = byId("model-form");

/** `onFit` is called when the form is sent. */
export function watchModelForm(onFit) {
  byId("mode").onchange = ({ target }) => edit({ mode: target.value });
  onSubmit(form, onFit);
  form.addEventListener("keydown", (event) => {
    if (event.target.id !== "formula" || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
}

export function renderModelForm() {
  const { description, form: model } = state;
  form.hidden = !description;
  if (!description) return;
  fillWhenChanged(byId("model-fields"), [description], () => fieldsView(description));
  sync(form);
  form.elements.mode.value = model.mode;
  const isPicked = model.mode === "columns";
  for (const each of form.querySelectorAll(".picked")) each.hidden = !isPicked;
  for (const each of form.querySelectorAll(".typed")) each.hidden = isPicked;
  for (const box of form.querySelectorAll("#predictors input, #absorbed input"))
    box.disabled = box.value === model.response;
  // A setting that is in force never hides in a closed section unmarked.
  for (const section of form.querySelectorAll("details")) {
    const isSet = (input) =>
      input.checked || input.selectedIndex > 0 || (input.matches("[type=text], [type=number]") && input.value);
    section.classList.toggle(
      "set",
      [...section.querySelectorAll(".control:not([hidden]) :is(input, select)")].some(isSet),
    );
  }
  fillWhenChanged(byId("left-out"), [model.leftOut], () => leftOutView(model.leftOut));
}

const classed = (className, view) => (view.classList.add(className), view);
const section = (title, ...controls) => disclosure(title, element("div", { className: "fields" }, controls));

function fieldsView(description) {
  const { columns } = description;
  const names = columns.map(({ name }) => name);
  const options = names.map((name) => [name, name]);
  const schema = fieldsOf("/v1/fit");
  const setting = (name, more, alongside = () => ({})) =>
    control(
      { ...schema[name], id: name, isLive: true, ...more },
      () => state.form[name],
      (value) => edit({ [name]: value, ...alongside(value) }),
    );
  // Once a column is picked, the columns are the model again, and the formula follows them.
  const picker = (name, more) =>
    classed(
      "picked",
      setting(name, { name, description: "", ...more }, () => ({ formula: null })),
    );
  const formula = { ...schema.formula, id: "formula", lines: 3, isLive: true };
  const numbers = columns.filter(({ type }) => type === "number").map(({ name }) => name);
  const factors = columns.filter(({ levels }) => levels).slice(0, MOST_REFERENCES);
  return [
    picker("response", { options, required: true }),
    picker("predictors", { ticks: names }),
    classed(
      "typed",
      control(
        formula,
        () => formulaOf(state.form, description),
        (text = "") => edit({ formula: text }),
      ),
    ),
    classed("typed", hint("As in R: ", element("code", {}, "log(y) ~ a * b + I(a^2) | unit"))),
    setting("where", { placeholder: 'x < 100 & group != "B"' }),
    element("div", { id: "left-out" }),
    section(
      "Standard errors, clusters and time",
      setting("covariance", {}, (kind) => ({
        ...(!isClustered(kind) && { cluster: undefined }),
        ...(kind !== "HAC" && { lags: undefined }),
      })),
      setting("confidence_level"),
      [0, 1].map((place) => clusterControl({ ...schema.cluster, options }, place)),
      setting("time", { options, placeholder: "Order in the file" }),
      setting("errors"),
      setting("lags", { placeholder: "Automatic" }, (lags) =>
        lags === undefined ? {} : { covariance: "HAC", cluster: undefined },
      ),
    ),
    section(
      "Weights and missing values",
      setting("weights", { suggestions: numbers, placeholder: "None" }, (weights) =>
        weights ? {} : { weight_kind: undefined },
      ),
      setting("weight_kind"),
      setting("variance", { suggestions: names, placeholder: "None" }),
      setting("missing", {
        options: [
          ["drop", "Drop the row"],
          ["error", "Refuse"],
        ],
      }),
    ),
    factors.length > 0 &&
      section(
        "Reference levels",
        factors.map((column) => referenceControl(column, description)),
      ),
    classed(
      "picked",
      section("Absorbed effects", picker("absorbed", { ticks: names, label: "One effect for each level of" })),
    ),
  ];
}

// Clusters and the kind of standard error must agree, so choosing one sets the other.
function clusterControl(field, place) {
  const chosen = () => [state.form.cluster ?? []].flat();
  const set = (name) => {
    const both = [...new Set(Object.assign(chosen(), { [place]: name }).filter((each) => each !== undefined))];
    const oneWay = isClustered(state.form.covariance) ? state.form.covariance : "CR2";
    edit({
      cluster: both.length > 1 ? both : both[0],
      covariance: [undefined, oneWay, "CR1"][both.length],
      lags: undefined,
    });
  };
  return control(
    { ...field, ...(place ? { label: "Second clusters" } : { id: "cluster" }) },
    () => chosen()[place],
    set,
  );
}

function referenceControl(column, description) {
  const levels = column.levels.map(({ name }) => name);
  const isListed = hasAllLevels(column, description);
  const choice = isListed ? { options: levels.map((level) => [level, level]) } : { suggestions: levels, isLive: true };
  const set = (level) => {
    const others = state.form.references.filter(([name]) => name !== column.name);
    edit({ references: level === undefined ? others : [...others, [column.name, level]] });
  };
  const field = { name: "levels", label: column.name, placeholder: "First in order", ...choice };
  const view = control(field, () => new Map(state.form.references).get(column.name), set);
  // Such a reference is written into the formula, so a typed one must say it itself.
  return isListed ? view : classed("picked", view);
}

function leftOutView(rows) {
  const chip = (row) =>
    Object.assign(
      button(`${row} ×`, () => putBack(row), "chip"),
      { ariaLabel: `Put back row ${row}` },
    );
  return rows.length > 0 && element("div", { className: "row hint" }, "Rows left out:", rows.map(chip));
}
