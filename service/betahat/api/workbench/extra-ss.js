// Tests the ticked terms together, as soon as they are ticked.

import { byId, fill, tick, ticked } from "./dom.js";
import { count, figure, fixed, pValue } from "./numbers.js";
import { Panel } from "./panel.js";
import { figures, formulaLine, table } from "./tables.js";

export const extraSsPanel = new Panel(byId("extra-ss"));

/** `show(panel, path, fields, render)` asks about the fitted model. Terms that were ticked stay so. */
export function offerExtraSs(terms, show) {
  const [tested, given, givenRest] = ["tested", "given", "given-rest"].map(byId);
  for (const list of [tested, given]) {
    const before = ticked(list);
    fill(list, terms.map(({ term }) => tick(term, before.includes(term))));
  }

  function update() {
    const test = ticked(tested);
    byId("given-set").hidden = givenRest.checked;
    for (const box of given.querySelectorAll("input")) box.disabled = test.includes(box.value);
    if (!test.length) extraSsPanel.clear();
    else show(extraSsPanel, "/v1/extra-ss", givenRest.checked ? { test } : { test, given: ticked(given) }, view);
  }

  byId("extra-ss-form").onchange = update;
  update();
}

function view({ label, ss, df, f, p_value, partial_r_squared, reduced, full }) {
  const models = [
    { name: "Reduced", ...reduced },
    { name: "Full", ...full },
  ];
  return [
    formulaLine(label),
    figures(
      ["Extra SS", figure(ss)],
      ["df", count(df)],
      ["F", fixed(2)(f)],
      ["p", pValue(p_value)],
      ["Partial R²", fixed(3)(partial_r_squared)],
    ),
    table("The two models", models, [["name", "Model"], ["df_residual", "Residual df", count], ["ss_error", "SSE"]]),
  ];
}
