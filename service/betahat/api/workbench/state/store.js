// All that the page knows, and every change that can be made to it. Views only read `state` and call these.

import { Dataset } from "../service/dataset.js";
import { carriedOver, defined, guessForm, keepingEdits, modelFields, same } from "./model.js";

const MOST_STEPS = 50;
const NO_TABLE = {
  dataset: null,
  /** The reading options in the form, which may differ from those of `dataset`. */
  options: {},
  /** The service's last description of the table. */
  description: null,
  /** The model form as it stands, and as it was when last fitted. */
  form: null,
  fitted: null,
  /** The formulas fitted so far, for comparing them. */
  tried: [],
  /** Each analysis's own fields, by its title. */
  choices: {},
  tab: "Data",
};

export const state = {
  ...NO_TABLE,
  /** The analysis that is open in each tab. */
  open: {},
  /** Steps that can be undone, the latest last. Each is `{ label, before }`. */
  history: [],
};

const listeners = [];

export const subscribe = (listener) => listeners.push(listener);

export function update(changes = {}) {
  Object.assign(state, changes);
  for (const listener of listeners) listener();
}

function step(label, changes) {
  const { history, open, ...before } = state;
  update({ ...changes, history: state.dataset ? [...history, { label, before }].slice(-MOST_STEPS) : history });
}

export const fittedFields = () => modelFields(state.fitted, state.description);

export const isStale = () => Boolean(state.fitted) && !same(modelFields(state.form, state.description), fittedFields());

/** Takes a new table. `model` is part of a form, to be fitted at once. */
export function openTable(source, model) {
  const form = model ? { ...guessForm([]), ...model } : null;
  const table = { dataset: new Dataset(source, {}), form, fitted: form, tab: model ? "Fit" : "Data" };
  step(`Opened ${source.file.name}`, { ...NO_TABLE, ...table });
}

export const editOptions = (changes) => update({ options: defined({ ...state.options, ...changes }) });

export function readAgain(changes = {}) {
  const options = defined({ ...state.options, ...changes });
  step("Read the file again", { options, dataset: new Dataset(state.dataset.source, options) });
}

/** Takes the service's description of the table, and keeps as much of the model as still applies. */
export function describe(description) {
  const [form, fitted] = [state.form, state.fitted].map((each) => carriedOver(each, state.description, description));
  const isRenumbered = fitted && fitted.leftOut.length < state.fitted.leftOut.length;
  const history = isRenumbered
    ? state.history.with(-1, { ...state.history.at(-1), label: "Read the file again, and put back the rows left out" })
    : state.history;
  update({
    description,
    form: form ?? guessForm(description.columns, description.rows.total),
    fitted: form && fitted,
    history,
  });
}

export const noteTried = (formula) => update({ tried: [...state.tried.filter((each) => each !== formula), formula] });

export const edit = (changes) => update({ form: { ...state.form, ...changes } });

export function fit() {
  const changes = { fitted: state.form, tab: state.tab === "Data" ? "Fit" : state.tab };
  if (isStale()) step("Fitted another model", changes);
  else update(changes);
}

/** Fits another model without going through the form, whose unfitted edits stay. */
export function refit(label, fitted) {
  step(label, { fitted, form: keepingEdits(state.form, state.fitted, fitted) });
}

export function leaveOut(rows) {
  const leftOut = [...new Set([...state.fitted.leftOut, ...rows])].sort((one, other) => one - other);
  refit(`Left out ${rows.length > 1 ? "rows" : "row"} ${rows.join(", ")}`, { ...state.fitted, leftOut });
}

export function putBack(row) {
  refit(`Put back row ${row}`, { ...state.fitted, leftOut: state.fitted.leftOut.filter((each) => each !== row) });
}

/** Takes back the last step. Edits not yet fitted stay, unless the step brought other columns. */
export function undo() {
  const history = state.history.slice(0, -1);
  const { before } = state.history.at(-1);
  const columnsOf = ({ description }) => description?.columns.map(({ name }) => name);
  const isAlike = before.dataset.source === state.dataset.source && same(columnsOf(before), columnsOf(state));
  if (!isAlike || !before.form) return update({ ...before, history });
  const form = before.fitted && state.fitted ? keepingEdits(state.form, state.fitted, before.fitted) : state.form;
  const { dataset, description, fitted } = before;
  const reading = dataset === state.dataset ? {} : { dataset, description, options: dataset.options };
  update({ ...reading, fitted, form, history });
}

export function choose(title, changes) {
  update({ choices: { ...state.choices, [title]: { ...state.choices[title], ...changes } } });
}
