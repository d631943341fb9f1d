// The rows to predict: typed into a grid with a box for each column that the model reads, or brought in a file.

import { columnsIn, hasAllLevels, rightSideOf } from "../state/model.js";
import { choose, state } from "../state/store.js";
import { control, sync } from "../widgets/controls.js";
import { button, element, fillWhenChanged, hint, row } from "../widgets/dom.js";
import { complain, loaded } from "./sources.js";

const TITLE = "New rows";

/** Each typed row is a Map from a column to its text. A column that it lacks has a typical value. */
const chosen = () => ({ typed: [new Map()], file: null, ...state.choices[TITLE] });

function inputsOf(fit) {
  const { columns } = state.description;
  const { weights, weight_kind, variance, errors, time } = state.fitted;
  const precision = weight_kind ? undefined : weights;
  const read = columnsIn([rightSideOf(fit.formula), variance, precision].join(" "), columns);
  return [...new Set([...read, ...columns.filter(({ name }) => name === precision || (errors && name === time))])];
}

function typical({ mean, min, max, levels, type }) {
  if (levels) return levels[0]?.name ?? "";
  if (type !== "number") return max ?? "";
  // Whole ends suggest whole values, such as years or the codes of a factor.
  const isWhole = Number.isInteger(min) && Number.isInteger(max);
  return String(isWhole ? Math.round(mean) : Number(mean.toPrecision(4)));
}

const textOf = (typedRow, column) => typedRow.get(column.name) ?? typical(column);

function levelsOf(column) {
  const levels = column.levels?.map(({ name }) => name);
  const isListed = levels && hasAllLevels(column, state.description);
  return isListed ? { options: levels.map((level) => [level, level]), required: true } : { suggestions: levels };
}

function gridView(inputs) {
  const { typed } = chosen();
  const change = (rows) => choose(TITLE, { typed: rows });
  const box = (column, index) =>
    control(
      { name: "new_data", label: column.name, ...levelsOf(column) },
      () => textOf(chosen().typed[index], column),
      (text = "") => change(chosen().typed.with(index, new Map(chosen().typed[index]).set(column.name, text))),
    );
  const line = (_, index) =>
    element(
      "div",
      { className: "new-row", role: "group", ariaLabel: `New row ${index}` },
      inputs.map((column) => box(column, index)),
      typed.length > 1 && button("Remove", () => change(chosen().typed.toSpliced(index, 1)), "link"),
    );
  return typed.map(line);
}

function view() {
  const picker = element("input", { type: "file", hidden: true });
  picker.onchange = async () => {
    await loaded(picker.files[0]).then(
      (file) => choose(TITLE, { file }),
      (error) => complain(error.message),
    );
    picker.value = "";
  };
  const add = () => {
    const { typed, file } = chosen();
    choose(TITLE, { typed: file ? typed : [...typed, typed.at(-1)], file: null });
  };
  const buttons = row(
    element("button", { className: "primary" }, "Predict"),
    button("Add a row", add),
    button("Use a file of rows", () => picker.click()),
    picker,
  );
  return element("div", { className: "wide" }, element("div", { className: "new-rows" }), buttons);
}

/** Brings the grid inside `parent` up to date, and gives the `fields` or `files` of the request. */
function update(parent, fit) {
  const [{ typed, file }, inputs] = [chosen(), inputsOf(fit)];
  const grid = parent.querySelector(".new-rows");
  const fileView = () =>
    hint(
      "The rows of ",
      element("bdi", {}, file.name),
      ". ",
      button("Type rows instead", () => choose(TITLE, { file: null }), "link"),
    );
  fillWhenChanged(grid, [file, typed.length], () => (file ? fileView() : gridView(inputs)));
  sync(grid);
  const keep = inputs.map(({ name }) => name);
  if (file) return { fields: { keep }, files: { new_data: file } };
  // As text, so that the service reads each cell as it would in a file.
  const columns = (inputs.length ? inputs : state.description.columns.slice(0, 1)).map((column) => [
    column.name,
    typed.map((each) => textOf(each, column)),
  ]);
  return { fields: { new_data: Object.fromEntries(columns), keep } };
}

export const newRowsEditor = { view, update };
