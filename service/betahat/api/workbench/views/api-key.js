// Asks for an API key when the service wants one, and then repeats what was refused.

import { credentials } from "../service/http.js";
import { byId, collapsible, onSubmit } from "../widgets/dom.js";

export function watchForKey() {
  const showForm = collapsible(byId("key-toggle"));
  const refused = [];

  document.addEventListener("refused", ({ detail: { panel, actions } }) => {
    if (panel.refusal.code !== "unauthorized") return;
    const advice = credentials.key ? "That key is not one of this service’s." : "This service needs an API key.";
    actions.previousSibling.textContent = `${advice} Enter it at the top of the page.`;
    refused.push(panel);
    showForm(true);
  });

  onSubmit(byId("key-form"), () => {
    // A key is often copied with the rest of its header.
    credentials.key = byId("key")
      .value.trim()
      .replace(/^(authorization:\s*)?bearer\s+/i, "");
    showForm(false);
    for (const panel of refused.splice(0)) panel.retry();
  });
}
