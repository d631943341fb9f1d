// Shows a request in curl and in Python, with what it needs to run.

import { credentials } from "../service/http.js";
import { KEY_VARIABLE, curlCommand, pythonProgram } from "../service/snippets.js";
import { button, disclosure, element, hint, row, save } from "./dom.js";

const LANGUAGES = { curl: curlCommand, Python: pythonProgram };

export function commandView(dataset, request) {
  const { file, url, unsaved } = dataset.source;
  const code = element("pre", { tabIndex: 0 });
  const outcome = element("span", { role: "status", className: "hint" });
  const switches = Object.keys(LANGUAGES).map((language) => button(language, () => show(language)));
  function show(language) {
    code.textContent = LANGUAGES[language](dataset, request);
    outcome.textContent = "";
    for (const each of switches) each.ariaPressed = each.textContent === language;
  }
  show("curl");
  const view = disclosure(
    ["curl or Python ", element("code", {}, `POST ${request.path}`)],
    row(
      element("div", { className: "segments" }, switches),
      button("Copy", async () => (outcome.textContent = await copy(code))),
      unsaved && button(`Save ${file.name}`, () => save(file)),
      outcome,
    ),
    code,
    !url && hint("Run it in the folder that holds ", element("bdi", {}, file.name), "."),
    credentials.key && hint(`Set ${KEY_VARIABLE} to your key first.`),
  );
  view.className = "command";
  return view;
}

async function copy(code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    return "Copied.";
  } catch {
    // Over plain HTTP, a page has no clipboard unless it is on this computer.
    getSelection().selectAllChildren(code);
    return "Selected: copy it with your keyboard.";
  }
}
