// The four diagnostic plots, and one more of the reader's choice.

import { byId, element, fill, option } from "./dom.js";
import { Panel } from "./panel.js";

// A plot is [kind, description, its own fields].
const ALWAYS = [
  ["residuals", "Residuals against fitted values"],
  ["qq", "Normal quantile plot of the residuals"],
  ["scale-location", "Size of the residuals against fitted values"],
  ["leverage", "Residuals against leverage"],
];
const ON_REQUEST = [
  ["observed-fitted", "Observed against fitted"],
  ["cooks", "Cook’s distances"],
  ["coefficients", "Coefficients with their intervals"],
  ["correlation", "Correlations"],
];

const grid = ALWAYS.map(() => new Panel(byId("plot-grid").appendChild(element("div", { className: "plot" }))));
const chosen = new Panel(byId("chosen-plot"));
export const plotPanels = [...grid, chosen];

export function plotRequest(path, fields) {
  return { path, fields, accept: "image/svg+xml", saveAs: `${path.split("/").pop()}.svg` };
}

/** As an image, an SVG can run no script and load nothing. */
export const plotImage = (svg, alt) => element("img", { src: `data:image/svg+xml,${encodeURIComponent(svg)}`, alt });

export function showPlots({ dataset, fields, fitted }) {
  const draw = (panel, [kind, description, own]) =>
    panel.show(dataset, plotRequest(`/v1/plots/${kind}`, { ...fields, ...own }), (svg) => plotImage(svg, description));
  const addedVariables = fitted.coefficients
    .filter(({ name, aliased }) => !aliased && name !== "(Intercept)")
    .map(({ name }) => ["added-variable", `Added variable: ${name}`, { term: name }]);
  const offered = [...ON_REQUEST, ...addedVariables];
  const choice = byId("plot-choice");
  const before = choice.value;

  function drawChosen() {
    const plot = offered.find(([, description]) => description === choice.value);
    chosen.root.hidden = !plot;
    if (plot) draw(chosen, plot);
    else chosen.clear();
  }

  byId("no-plots").hidden = true;
  grid.forEach((panel, index) => draw(panel, ALWAYS[index]));
  fill(choice, option("", "None"), offered.map(([, description]) => option(description)));
  choice.value = offered.some(([, description]) => description === before) ? before : "";
  choice.onchange = drawChosen;
  drawChosen();
}

// A service that cannot draw says so once, and each plot's command asks for its spec instead.
for (const panel of plotPanels) {
  panel.root.addEventListener("refused", ({ detail: { refusal, dataset, request } }) => {
    if (refusal.code !== "invalid_request" || !refusal.message.includes("`plots` extra")) return;
    byId("no-plots").hidden = false;
    panel.suspend();
    panel.showCommand(dataset, { path: request.path, fields: request.fields });
  });
}
