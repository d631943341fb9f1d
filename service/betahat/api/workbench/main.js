// Joins the parts. After any change of the state, and any answer, the whole page is derived again.

import { loadSchema } from "./service/schema.js";
import { fit, isStale, state, subscribe, undo } from "./state/store.js";
import { watchForKey } from "./views/api-key.js";
import { renderReading, watchData } from "./views/data.js";
import { renderModelForm, watchModelForm } from "./views/model-form.js";
import { renderResults, retryFit, scrollToResults, watchResults } from "./views/results.js";
import { watchSources } from "./views/sources.js";
import { byId } from "./widgets/dom.js";

let stepShown = null;
let tableShown = null;

function fitAndShow() {
  fit();
  retryFit();
  scrollToResults();
}

function render() {
  const isRead = renderReading();
  byId("welcome").hidden = Boolean(state.dataset);
  byId("workspace").hidden = !state.dataset;
  renderModelForm();
  if (!state.dataset) return;
  renderResults(isRead);

  byId("stale").hidden = !(isRead && isStale());
  byId("model-results").classList.toggle("stale", !byId("stale").hidden);
  const step = state.history.at(-1) ?? null;
  byId("last-step").hidden = !step;
  byId("step-label").textContent = step?.label ?? "";
  // The button that made a step has usually gone with it. What the keyboard wants next is the way back.
  const wasInResults =
    document.activeElement === document.body || document.activeElement.closest("#model-results, #rows, #last-step");
  if (step !== stepShown && wasInResults) (step ? byId("last-step") : byId("tabs")).focus({ preventScroll: true });
  stepShown = step;
  if (isRead && tableShown !== state.dataset.source) {
    tableShown = state.dataset.source;
    if (state.fitted) scrollToResults();
  }
}

watchForKey();
watchSources();
watchData();
watchModelForm(fitAndShow);
watchResults();
byId("undo").onclick = undo;
byId("refit").onclick = () => {
  fitAndShow();
  byId("tabs").focus();
};
byId("to-model").onclick = () => byId("model-form").scrollIntoView();
subscribe(render);
for (const type of ["answered", "refused"]) document.addEventListener(type, render);
// Started now, to be there with the first table. That request reports any failure.
loadSchema().catch(() => {});
