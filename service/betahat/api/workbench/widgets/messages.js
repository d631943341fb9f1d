// The service's messages in the page's terms: a field that one names becomes a link to its control.

import { hasSchema, readingOptions } from "../service/schema.js";
import { SETTINGS } from "../state/model.js";
import { state, update } from "../state/store.js";
import { labelOf } from "./controls.js";
import { button, byId, element } from "./dom.js";

const IN_MODEL_FORM = [...SETTINGS, "formula"];

const isOption = (name) => hasSchema() && readingOptions().some((option) => option.name === name);

/** Opens whatever hides the control of a field, and puts the focus there. */
export function reveal(name, from) {
  if (isOption(name)) update({ tab: "Data" });
  const homes = [from?.closest(".analysis"), byId("model-form"), byId("data")];
  const view = homes.map((home) => home?.querySelector(`[data-field="${name}"]`)).find(Boolean);
  if (!view) return;
  if (view.closest("details")) view.closest("details").open = true;
  (view.hidden ? byId("mode") : view).querySelector("input, select, textarea")?.focus();
  view.scrollIntoView({ block: "center" });
}

function mention(text, sentence) {
  const [, name, value] = text.match(/^(\w+)(?:=(.+))?$/s) ?? [];
  const hasControl =
    name && (isOption(name) || IN_MODEL_FORM.includes(name) || document.querySelector(`[data-field="${name}"]`));
  if (hasControl)
    return [button(labelOf(name), ({ target }) => reveal(name, target), "link"), value && ` to “${value}”`];
  // Around an odd name, backticks are part of the formula that the message suggests.
  const isColumn = state.description?.columns.some((column) => column.name === text);
  return element("code", {}, isColumn || sentence.includes("backtick") ? `\`${text}\`` : text);
}

export const message = (text) =>
  text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? mention(piece, text) : piece));

export const notice = (text, className = "notice") => element("p", { className }, message(text));
