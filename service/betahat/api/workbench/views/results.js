// The tabs of results. The model is fitted and diagnosed at once; any other analysis runs when it is looked at.

import { fittedFields, noteTried, state, update } from "../state/store.js";
import { labelOf } from "../widgets/controls.js";
import {
  blockView,
  figuresView,
  foldedView,
  footnotesView,
  noticeList,
  scopeView,
  tableNamed,
} from "../widgets/document.js";
import { button, byId, counted, element, fill, fillWhenChanged, save } from "../widgets/dom.js";
import { Panel } from "../widgets/panel.js";
import { AnalysisView } from "./analysis.js";
import { TABS } from "./catalog.js";
import { renderData } from "./data.js";
import { allClear, diagnosticsView } from "./findings.js";

const fit = new Panel(byId("fit"), byId("fit-status"));
const checks = new Panel(byId("findings"));
const report = new Panel(byId("report"));
const analyses = new Map(
  Object.values(TABS)
    .flat()
    .map((entry) => [entry, new AnalysisView(entry)]),
);
const tabs = new Map(
  ["Data", "Fit", "Findings", ...Object.keys(TABS)].map((name) => [name, button(name, () => openTab(name))]),
);
const verdict = element("div", { id: "verdict" });

let tabShown = null;

/** Asks for the fit again, if it was refused. */
export const retryFit = () => fit.retry();

/** Brings the top of the results into sight. On a phone they lie below the form. */
export function scrollToResults() {
  byId("results").scrollTop = 0;
  byId("workspace").scrollIntoView({ block: "start" });
}

export function watchResults() {
  fill(byId("tabs"), [...tabs.values()]);
  fill(
    byId("analyses"),
    [...analyses.values()].map(({ root }) => root),
  );
  byId("fit-status").addEventListener("answered", () => noteTried(fit.result.formula));
  byId("download").onclick = () => {
    const name = `${state.dataset.source.file.name.replace(/\.\w+$/, "")}-report.html`;
    report.clear();
    scrollToResults();
    report.show(state.dataset, { path: "/v1/report", fields: fittedFields(), format: "html" }, (page) => {
      save(new File([page], name, { type: "text/html" }));
      return element(
        "p",
        { className: "clear" },
        "The report is in your downloads, as ",
        element("bdi", {}, name),
        ".",
      );
    });
  };
}

export function renderResults(isRead) {
  const ask = (panel, path, view) =>
    panel.show(state.dataset, { path, fields: fittedFields(), format: "document" }, view);
  if (isRead && state.fitted) ask(fit, "/v1/fit", fitView);
  else fit.clear();
  const { result } = fit;
  if (result) ask(checks, "/v1/diagnostics", (found, panel) => diagnosticsView(found, panel, result));
  else for (const each of [checks, ...analyses.values()]) each.suspend();
  // Word of a saved report goes once the user moves on.
  if (!result || (report.result && state.tab !== tabShown)) report.clear();
  tabShown = state.tab;

  const hasModel = isRead && Boolean(state.fitted) && !fit.refusal;
  const tab = isRead && state.fitted ? state.tab : "Data";
  for (const [name, each] of tabs)
    Object.assign(each, {
      ariaCurrent: name === tab ? "page" : null,
      disabled: name !== "Data" && !(isRead && state.fitted),
    });
  tabs.get("Findings").dataset.count = checks.result?.findings.length || "";
  byId("download").disabled = !result;
  byId("data").hidden = tab !== "Data";
  Object.assign(byId("model-results"), { hidden: tab === "Data" || !hasModel, inert: !result });
  fit.root.hidden = tab !== "Fit";
  checks.root.hidden = tab !== "Findings";
  fillWhenChanged(verdict, [checks.result, checks.refusal], verdictView);

  const entries = TABS[tab] ?? [];
  const open = entries.find(({ title }) => title === state.open[tab]) ?? entries[0];
  renderChoice(tab, entries, open);
  for (const [entry, view] of analyses) view.root.hidden = entry !== open;
  // While a model is on its way, the rows stay as they are.
  if (tab === "Data" && (result || !hasModel)) renderData(isRead, Boolean(result));
  if (result) analyses.get(open)?.render(result);
}

function openTab(tab) {
  update({ tab });
  tabs.get(tab).focus();
  scrollToResults();
}

function renderChoice(tab, entries, open) {
  const choice = byId("analysis-choice");
  const opener = ({ title }) => button(title, () => update({ open: { ...state.open, [tab]: title } }));
  choice.hidden = entries.length < 2;
  fillWhenChanged(choice, [tab], () => entries.map(opener));
  entries.forEach((entry, index) => (choice.children[index].ariaPressed = entry === open));
}

function fitView(result) {
  const tables = result.document.blocks.filter(({ name }) => name !== "fit");
  return [
    scopeView(result),
    figuresView(tableNamed(result, "fit")),
    verdict,
    tables.map((block) => (block.name === "terms" ? foldedView(block) : blockView(block))),
    noticeList(result.notices),
    footnotesView(result),
  ];
}

function verdictView() {
  const see = (label) => button(label, () => openTab("Findings"), "link");
  if (checks.refusal)
    return element("p", { className: "notice" }, "The assumptions were not checked. ", see("See why"));
  if (!checks.result) return element("p", { className: "notice" }, "Checking the assumptions…");
  const names = checks.result.findings.map(({ assumption }) => labelOf(assumption).toLowerCase());
  if (!names.length) return allClear(checks.result);
  const summary = `${counted(names.length, "finding")}: ${[...new Set(names)].join(", ")}. `;
  return element("p", { className: "warning" }, summary, see("See what to do"));
}
