// Lays out the `document` of any result. The service has chosen its tables, headings and digits.

import { disclosure, element, hint } from "./dom.js";
import { message, notice } from "./messages.js";

// The page says these in its own way.
const SAID_ELSEWHERE = ["test_undefined", "observations_cut", "not_cached"];

const overflow = new ResizeObserver((entries) => {
  for (const { target } of entries) target.classList.toggle("overflows", target.scrollWidth > target.clientWidth + 1);
});

/** `action(index)`, if given, makes a control to stand beside the name of each row. */
export function tableView({ name, title, columns, notes = [], rules = [] }, action) {
  const cell = ({ cells, pads, values, is_figure }, index, place) => {
    const properties = { className: is_figure ? "figure" : "", title: values?.[index] ?? "" };
    const view = element(place ? "td" : "th", place ? properties : { ...properties, scope: "row" }, cells[index]);
    if (pads?.[index]) view.dataset.pad = pads[index];
    return [view, !place && action && element("td", { className: "action" }, action(index))];
  };
  const heading = (column, place) => [
    element("th", { scope: "col", className: column.is_figure ? "figure" : "" }, column.heading),
    !place && action && element("td"),
  ];
  const lines = columns[0].cells.map((_, index) =>
    element(
      "tr",
      { className: rules.includes(index) ? "ruled" : "" },
      columns.map((each, place) => cell(each, index, place)),
    ),
  );
  const ariaLabel = title || name;
  const table = element(
    "table",
    { ariaLabel },
    element("thead", {}, element("tr", {}, columns.map(heading))),
    element("tbody", {}, lines),
  );
  // Focusable, so that the keyboard can scroll it.
  const scroller = element("div", { className: "scroller", tabIndex: 0, role: "group", ariaLabel }, table);
  overflow.observe(scroller);
  const more = element("p", { className: "more", ariaHidden: true }, "Scroll for more columns →");
  const view = element(
    "div",
    { className: "table" },
    title && element("h3", {}, title),
    scroller,
    more,
    notesView(notes),
  );
  view.dataset.table = name;
  return view;
}

const notesView = (notes) => notes.length > 0 && hint(message(notes.join(" ")));

/** Shows a table of one row as headline figures. */
export function figuresView({ columns, notes }) {
  const figure = ({ heading, cells, values }) =>
    element("div", {}, element("dt", {}, heading), element("dd", { title: values?.[0] ?? "" }, cells[0]));
  return [element("dl", { className: "figures" }, columns.map(figure)), notesView(notes)];
}

export function blockView(block) {
  const lines = block.items ?? block.lines;
  if (block.kind === "table") return tableView(block);
  if (block.kind === "heading") return element("h3", {}, block.text);
  if (!lines) return element("p", {}, message(block.text));
  return [
    block.label && element("h3", {}, block.label),
    element(
      "ul",
      {},
      lines.map((line) => element("li", {}, message(line))),
    ),
  ];
}

export const tableNamed = ({ document }, name) => document.blocks.find((block) => block.name === name);

/** Shows the formula, and the rows, filter, weights and errors that a result rests on. */
export const scopeView = ({ document: { subtitles } }) => [
  subtitles.slice(0, -1).map((text) => element("p", { className: "formula" }, text)),
  element("p", { className: "scope" }, subtitles.at(-1)),
];

/** Shows all of `notices` but those in `shown`, which are on the page already. */
export const noticeList = (notices, shown = []) =>
  notices
    .filter((each) => !SAID_ELSEWHERE.includes(each.code) && !shown.some((other) => other.message === each.message))
    .map((each) => notice(each.message));

export const footnotesView = ({ document, notices }) => notesView(document.footnotes.slice(notices.length));

/** Shows a whole result, without the notices that `fit` has given already. */
export function documentView(result, fit) {
  return [
    scopeView(result),
    result.document.blocks.map(blockView),
    noticeList(result.notices, fit.notices),
    footnotesView(result),
  ];
}

export const foldedView = (block) => disclosure(block.title || "More figures", tableView({ ...block, title: "" }));

/** As an image, an SVG can run no script and load nothing. */
export const plotImage = (svg, alt) => element("img", { src: `data:image/svg+xml,${encodeURIComponent(svg)}`, alt });
