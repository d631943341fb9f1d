// What /v1/diagnostics found, with the rows that each finding names and a button for each of its remedies.

import { SETTINGS, same, withRemedy } from "../state/model.js";
import { fittedFields, leaveOut, refit, state } from "../state/store.js";
import { labelOf } from "../widgets/controls.js";
import {
  documentView,
  foldedView,
  footnotesView,
  noticeList,
  plotImage,
  scopeView,
  tableNamed,
  tableView,
} from "../widgets/document.js";
import { button, disclosure, element, hint, row } from "../widgets/dom.js";
import { message, notice } from "../widgets/messages.js";
import { droppedView } from "./analysis.js";
import { showRows } from "./rows.js";

const MOST_ROWS_SHOWN = 10;
const METHODS = {
  "/v1/box-cox": "Find the best power",
  "/v1/robust-fit": "Run a robust fit",
  "/v1/ridge": "Run ridge regression",
  "/v1/collinearity": "See which terms overlap",
};

const unsought = ({ notices }) => notices.filter(({ code }) => code === "few_findings_sought");

/** Says what it means that nothing was found. */
export function allClear(result) {
  if (unsought(result).length) return noticeList(unsought(result));
  return result.tests.some((test) => test.statistic !== null)
    ? notice(
        "No departure from the assumptions is both significant and large. Look at the plots all the same.",
        "clear",
      )
    : notice("The assumptions could not be tested on this fit.");
}

export function diagnosticsView(result, panel, fit) {
  const { findings, observations, flagged, document } = result;
  const others = document.blocks.filter(({ kind, name }) => kind === "table" && name !== "observations");
  return [
    scopeView(result),
    findings.length ? findings.map((finding) => findingView(finding, panel, fit)) : allClear(result),
    noticeList(result.notices, findings.length ? fit.notices : [...fit.notices, ...unsought(result)]),
    flagged > 0 && flaggedView(flagged, observations.row, tableNamed(result, "observations"), panel.child()),
    others.map((block) => foldedView(block)),
    footnotesView(result),
  ];
}

function flaggedView(flagged, numbers, influence, values) {
  const view = disclosure(
    `Rows that stand out (${flagged.toLocaleString("en-US")})`,
    hint(flagged > numbers.length ? `The worst ${numbers.length}, in order.` : "Worst first."),
    tableView({ ...influence, title: "" }),
    values.root,
  );
  view.ontoggle = () => showRows(values, { ...fittedFields(), numbers });
  return view;
}

function findingView({ assumption, message: text, remedy, alternatives, rows }, panel, fit) {
  const [outcome, numbers] = [panel.child(), rows.slice(0, MOST_ROWS_SHOWN)];
  outcome.root.classList.add("remedy");
  const remedies = [remedy, ...alternatives].map((each, index) =>
    remedyView(each, index ? "" : "primary", outcome, fit),
  );
  return element(
    "article",
    { className: "finding" },
    element("h3", {}, labelOf(assumption)),
    element("p", {}, message(text)),
    numbers.length > 0 && showRows(panel.child(), { ...fittedFields(), numbers }),
    remedies,
    numbers.length > 1 && row(button(`Leave out these ${numbers.length} rows`, () => leaveOut(numbers))),
    outcome.root,
  );
}

function remedyView({ path, fields, drops }, className, outcome, fit) {
  if (path === "/v1/fit") return refitView(fields, className, fit);
  const isPlot = path.startsWith("/v1/plots/");
  const view = (result) => [
    droppedView(drops),
    isPlot ? plotImage(result, "The plot that the finding points to") : methodView(result, fit),
  ];
  const run = () => outcome.show(state.dataset, { path, fields, format: isPlot ? "svg" : "document" }, view);
  const label = isPlot ? "Draw the plot" : (METHODS[path] ?? "Run the remedy");
  return row(button(label, run, className), drops.length > 0 && hint(`Without: ${drops.map(labelOf).join(", ")}`));
}

function refitView(fields, className, fit) {
  const next = withRemedy(state.fitted, fit.formula, fields);
  const changed = SETTINGS.filter((name) => !same(next[name], state.fitted[name]));
  const worded = (name) =>
    `${labelOf(name)}: ${name === "errors" ? labelOf(next.errors ?? "independent") : (next[name] ?? "none")}`;
  const hasNewFormula = fields.formula !== fit.formula;
  const label = hasNewFormula ? "Refit with this formula" : "Refit to allow for it";
  return row(
    button(label, () => refit("Applied a remedy", next), className),
    hasNewFormula && element("code", {}, fields.formula),
    changed.length > 0 && hint(changed.map(worded).join("; ")),
  );
}

function methodView(result, fit) {
  const formula = result.suggested?.formula;
  return [
    element("h3", {}, result.document.title),
    documentView(result, fit),
    // The page's own settings go with it, which the search for a power may have had to drop.
    formula && formula !== fit.formula && refitView({ ...fittedFields(), formula }, "primary", fit),
  ];
}
