// Fits a model and, once that has succeeded, fills every panel that describes it.

import { byId } from "./dom.js";
import { anovaView, fitView, standardizedView } from "./estimates.js";
import { extraSsPanel, offerExtraSs } from "./extra-ss.js";
import { diagnosticsView } from "./findings.js";
import { Panel } from "./panel.js";
import { plotPanels, showPlots } from "./plots.js";
import { noticeList } from "./tables.js";

const panelAt = (id) => new Panel(byId(id));
const [fit, findings, anova, standardized] = ["fit", "findings", "anova", "standardized"].map(panelAt);
const analyses = byId("analyses");
const remedyPanels = [];
const allPanels = () => [fit, findings, anova, standardized, extraSsPanel, ...plotPanels, ...remedyPanels.splice(0)];

fit.root.addEventListener("refused", () => (analyses.hidden = true));

export function clearResults() {
  for (const panel of allPanels()) panel.clear();
  fit.root.hidden = analyses.hidden = true;
  byId("welcome").hidden = false;
}

/** `onFitted(result)` hears of the fit, and `adopt(fields)` is called to make a remedy the model. */
export function showResults(dataset, fields, { onFitted, adopt }) {
  for (const panel of allPanels()) panel.suspend();
  byId("welcome").hidden = analyses.inert = true;
  fit.show(dataset, { path: "/v1/fit", fields }, (fitted) => {
    onFitted(fitted);
    showAnalyses({ dataset, fields, fitted, adopt, track });
    return fitView(fitted);
  });
}

function track(panel) {
  remedyPanels.push(panel);
  return panel;
}

function showAnalyses(context) {
  const { dataset, fields, fitted } = context;
  const show = (panel, path, own, render) =>
    panel.show(dataset, { path, fields: { ...fields, ...own } }, (result) => [
      render(result, context),
      // A test that does not apply gives its reason in the table of tests.
      noticeList(result.notices.filter(({ code }) => code !== "test_undefined"), fitted.notices),
    ]);
  const type = byId("anova-type");
  type.onchange = () => show(anova, "/v1/anova", { type: Number(type.value) }, anovaView);

  analyses.hidden = analyses.inert = false;
  show(findings, "/v1/diagnostics", {}, diagnosticsView);
  type.onchange();
  show(standardized, "/v1/standardized", {}, standardizedView);
  offerExtraSs(fitted.terms, show);
  showPlots(context);
}
