// A field for each reading option in the service's OpenAPI document, and a way to those that a refusal names.

import { button, byId, element, fill, option } from "./dom.js";
import { urlOf } from "./http.js";

export const optionsForm = byId("options-form");

export const readOptions = () => Object.fromEntries([...new FormData(optionsForm)].filter(([, value]) => value !== ""));

// Not awaited: the document is large, and most tables need no option.
const controls = fetch(urlOf("/openapi.json"))
  .then((response) => response.json())
  .then(({ components }) => {
    const made = Object.values(components.parameters).map((parameter) => controlFor(parameter, components.schemas));
    const labelled = (control) => element("div", {}, element("label", { htmlFor: control.id }, control.name), control);
    fill(byId("option-fields"), made.map(labelled));
    return made;
  });

function controlFor({ name, description, schema }, schemas) {
  const { type, enum: choices, const: only } = schema.$ref ? schemas[schema.$ref.split("/").pop()] : schema;
  const values = choices ?? (only && [only]) ?? (type === "boolean" && ["true", "false"]);
  const shared = { name, id: `option-${name}`, title: description };
  if (values) return element("select", shared, option("", "auto"), values.map((value) => option(value)));
  return element("input", { ...shared, placeholder: "auto", ...(type === "integer" && { type: "number", min: 0 }) });
}

document.addEventListener("refused", async ({ detail: { refusal, actions } }) => {
  for (const control of await controls) {
    if (!new RegExp(`\`${control.name}[\`=]`).test(refusal.message)) continue;
    const reveal = () => {
      byId("options").open = true;
      control.focus();
    };
    actions.append(button(`Set ${control.name}`, reveal));
  }
});
