// Asks for an API key when the service wants one, and then repeats what was refused.

import { byId, collapsible, onSubmit } from "./dom.js";
import { credentials } from "./http.js";

export function watchForKey() {
  const showForm = collapsible(byId("key-toggle"));
  const refused = [];

  document.addEventListener("refused", ({ detail: { refusal, retry } }) => {
    if (refusal.code !== "unauthorized") return;
    refused.push(retry);
    showForm(true);
  });

  onSubmit(byId("key-form"), () => {
    credentials.key = byId("key").value.trim();
    showForm(false);
    for (const retry of refused.splice(0)) retry();
  });
}
