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

const builtFrom = new WeakMap();

/** Fills `parent` again only when an item of `inputs` has changed, so that focus and scrolling survive. */
export function fillWhenChanged(parent, inputs, build) {
  if (builtFrom.get(parent)?.every((input, index) => input === inputs[index])) return;
  builtFrom.set(parent, inputs);
  fill(parent, build());
}

export const button = (label, onclick, className = "") =>
  element("button", { type: "button", onclick, className }, label);

export const row = (...children) => element("div", { className: "row" }, children);

export const hint = (...children) => element("p", { className: "hint" }, children);

export const disclosure = (summary, ...children) => element("details", {}, element("summary", {}, summary), children);

export const counted = (number, noun) => `${number.toLocaleString("en-US")} ${noun}${number === 1 ? "" : "s"}`;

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

/** Hands a file to the browser's downloads. */
export function save(file) {
  const href = URL.createObjectURL(file);
  element("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
