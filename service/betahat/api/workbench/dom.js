// Builds elements. Strings become text nodes, so nothing from a table is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `element("a", { href }, "text")`. Children may be nested in arrays; false, null and "" are left out. */
export function element(tag, properties = {}, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), children);
}

export function fill(parent, ...children) {
  parent.replaceChildren();
  for (const child of present(children)) parent.append(child);
  return parent;
}

export const button = (label, onclick, className = "") =>
  element("button", { type: "button", onclick, className }, label);

export const option = (value, label = value) => element("option", { value }, label);

export const hint = (...children) => element("p", { className: "hint" }, children);

export const disclosure = (summary, ...children) => element("details", {}, element("summary", {}, summary), children);

export const tick = (value, checked = false) =>
  element("label", {}, element("input", { type: "checkbox", value, checked }), element("bdi", {}, value));

export const ticked = (parent) => [...parent.querySelectorAll("input:checked:enabled")].map((box) => box.value);

export function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

/** Lets `toggle` show and hide the form it controls. Returns a function that does so too. */
export function collapsible(toggle) {
  const form = byId(toggle.getAttribute("aria-controls"));
  const show = (shown) => {
    form.hidden = !shown;
    toggle.ariaExpanded = shown;
    (shown ? form.elements[0] : toggle).focus();
  };
  toggle.onclick = () => show(form.hidden);
  return show;
}
