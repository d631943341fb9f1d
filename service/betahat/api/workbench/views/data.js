// The Data tab: how the file was read, the options that change that, and its rows.

import { UPLOAD } from "../service/dataset.js";
import { hasSchema, readingOptions } from "../service/schema.js";
import { choose, describe, editOptions, fittedFields, readAgain, state } from "../state/store.js";
import { control, sync } from "../widgets/controls.js";
import { foldedView, noticeList } from "../widgets/document.js";
import { button, byId, counted, element, fillWhenChanged, hint, onSubmit, row } from "../widgets/dom.js";
import { notice, reveal } from "../widgets/messages.js";
import { Panel } from "../widgets/panel.js";
import { showRows } from "./rows.js";

const PAGE = 50;
const FORMATS = { csv: "delimited text", parquet: "Parquet", arrow: "Arrow", json: "JSON", jsonl: "JSON lines" };
const MARKS = { ",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", ".": "point" };
const ENCODINGS = [
  "utf-8",
  "windows-1252",
  "windows-1250",
  "windows-1251",
  "mac_roman",
  "cp850",
  "shift_jis",
  "gb18030",
  "big5",
  "euc-kr",
];

const reading = new Panel(byId("reading"), byId("reading-status"));
const rows = new Panel(byId("rows"));
const listing = () => state.choices.Rows ?? {};

export function watchData() {
  onSubmit(byId("options-form"), () => readAgain());
  byId("reading-status").addEventListener("answered", () => describe(reading.result));
  byId("reading-status").addEventListener("refused", ({ detail: { actions } }) => {
    if (!hasSchema()) return;
    if (readingOptions().some(({ name }) => reading.refusal.message.includes(`\`${name}`))) byId("options").open = true;
    // A refusal may spell out its cures, as in `total_row=drop`.
    for (const [, name, value] of reading.refusal.message.matchAll(/`(\w+)=([^`]+)`/g)) {
      const option = readingOptions().find((each) => each.name === name);
      const choice = option?.choices?.find((each) => String(each) === value);
      if (choice !== undefined)
        actions.append(button(`Read again with “${value}”`, () => readAgain({ [name]: choice })));
    }
  });
  const options = [
    ["left_out", "Rows left out"],
    ["used", "Rows used"],
  ];
  const field = { name: "only", id: "only", label: "Show", options, placeholder: "All rows" };
  byId("row-choice").append(
    control(
      field,
      () => listing().only,
      (only) => choose("Rows", { only, offset: 0 }),
    ),
  );
}

/** Has the table read, and says whether that is done. */
export function renderReading() {
  const { dataset, description } = state;
  byId("source").hidden = !dataset;
  if (!dataset) return false;
  reading.show(dataset, { path: UPLOAD }, readingView);
  const isRead = Boolean(description) && reading.result === description;
  fillWhenChanged(byId("source"), [dataset, isRead], () => [
    element("strong", {}, element("bdi", {}, dataset.source.file.name)),
    isRead && ` · ${counted(description.rows.total, "row")}, ${counted(description.columns.length, "column")}`,
  ]);
  return isRead;
}

/** `isFitted` says whether there is a model to judge the rows by. */
export function renderData(isRead, isFitted) {
  const { description } = state;
  const sheets = description?.reading.sheets;
  byId("options").hidden = !hasSchema();
  if (hasSchema()) fillWhenChanged(byId("option-fields"), [sheets], () => optionControls(sheets));
  fillWhenChanged(byId("sheet-choice"), [sheets], () => sheets?.length > 1 && sheetControl(sheets));
  sync(byId("data"));
  byId("row-choice").hidden = !isRead || !isFitted;
  rows.root.hidden = !isRead;
  if (!isRead) return rows.clear();
  const { only, offset = 0 } = listing();
  const model = isFitted && { ...fittedFields(), ...(only && { only }) };
  showRows(rows, { ...model, offset, limit: PAGE }, (result) => pager(result, offset));
}

function sheetControl(sheets) {
  const field = { name: "sheet", id: "sheet", options: sheets.map((name) => [name, name]), required: true };
  return control(
    field,
    () => state.dataset.options.sheet ?? state.description.reading.sheet,
    (sheet) => readAgain({ sheet }),
  );
}

function optionControls(sheets) {
  const suggestions = { encoding: ENCODINGS, delimiter: [",", ";", "tab", "|", "whitespace"] };
  const optionControl = ({ name, ...option }) =>
    control(
      { ...option, name, id: `option-${name}`, placeholder: "Automatic", suggestions: suggestions[name], isLive: true },
      () => state.options[name],
      (value) => editOptions({ [name]: value }),
    );
  return readingOptions()
    .filter(({ name }) => name !== "sheet" || !(sheets?.length > 1))
    .map(optionControl);
}

function pager({ matching, row: listed }, offset) {
  const turn = (label, to) => {
    const go = () => {
      rows.root.firstChild.focus();
      choose("Rows", { offset: to });
    };
    return Object.assign(button(label, go, "small"), { disabled: to < 0 || to >= matching || to === offset });
  };
  const last = PAGE * Math.floor((matching - 1) / PAGE);
  return row(
    matching > PAGE && [
      turn("First", 0),
      turn("Previous", offset - PAGE),
      turn("Next", offset + PAGE),
      turn("Last", last),
    ],
    hint(`${listed.length} of ${counted(matching, "row")}. They are numbered from 0, as in every finding and plot.`),
  );
}

function readingView({ dataset_id, columns, head, reading: how, notices }) {
  const facts = [
    FORMATS[how.format] ?? how.format,
    how.compression,
    how.sheet && `sheet “${how.sheet}”`,
    how.encoding,
    how.delimiter && `split at each ${MARKS[how.delimiter] ?? `“${how.delimiter}”`}`,
    how.decimal && `decimal ${MARKS[how.decimal]}`,
    how.header === false && "no column names",
    how.skip > 0 && `${counted(how.skip, "line")} above the table left out`,
    how.row_names && "row names left out",
  ];
  const mayBeGarbled = how.encoding && /[^\0-\x7f]/.test(JSON.stringify([columns, head]));
  return [
    element(
      "p",
      { className: "scope" },
      `Read as ${facts.filter(Boolean).join(", ")}. `,
      mayBeGarbled && ["Garbled letters? ", button("Set the encoding", () => reveal("encoding"), "link"), ". "],
      !dataset_id && "The service keeps no copy, so each request carries the file.",
    ),
    noticeList(notices),
    columns.map(({ problem }) => problem && notice(problem, "warning")),
    columnsView(columns),
  ];
}

const short = (value) => (typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(7)) : value);

function columnsView(columns) {
  const column = (heading, cell) => ({ heading, cells: columns.map(cell) });
  const holds = ({ min, max, levels }) =>
    levels?.map(({ name }) => name).join(", ") ?? (min === null ? "" : `${short(min)} to ${short(max)}`);
  const missing = { ...column("Missing", (each) => each.missing.toLocaleString("en-US")), is_figure: true };
  const shown = [
    column("Name", ({ name }) => name),
    column("Type", ({ type }) => type),
    missing,
    column("Range or commonest", holds),
  ];
  return foldedView({ name: "columns", title: "Columns and their types", columns: shown });
}
