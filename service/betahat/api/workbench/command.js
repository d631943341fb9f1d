// Shows a request's curl command, with what it needs to run.

import { KEY_VARIABLE, curlCommand } from "./curl.js";
import { button, disclosure, element, hint } from "./dom.js";
import { credentials } from "./http.js";

export function commandView(dataset, request) {
  const { file, url, unsaved } = dataset.source;
  const command = element("pre", { tabIndex: 0 }, curlCommand(dataset, request));
  const outcome = element("span", { role: "status", className: "hint" });
  const view = disclosure(
    ["curl ", element("code", {}, `POST ${request.path}`)],
    command,
    !url && hint("Run it in the folder that holds ", element("bdi", {}, file.name), "."),
    credentials.key && hint(`Set ${KEY_VARIABLE} to your key first.`),
    element(
      "div",
      { className: "row" },
      button("Copy", async () => (outcome.textContent = await copy(command))),
      unsaved && button(`Save ${file.name}`, () => save(file)),
      outcome,
    ),
  );
  view.className = "command";
  return view;
}

async function copy(command) {
  try {
    await navigator.clipboard.writeText(command.textContent);
    return "Copied.";
  } catch {
    // Over plain HTTP, a page has no clipboard unless it is on this computer.
    getSelection().selectAllChildren(command);
    return "Selected: copy it with your keyboard.";
  }
}

function save(file) {
  const href = URL.createObjectURL(file);
  element("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
