// One entry of the catalog on the page: its controls, its tables and its plots.

import { fieldsOf } from "../service/schema.js";
import { SETTINGS, columnsIn, defined, omit, rightSideOf } from "../state/model.js";
import { choose, fittedFields, state } from "../state/store.js";
import { control, labelOf, sync } from "../widgets/controls.js";
import { documentView, plotImage } from "../widgets/document.js";
import { button, element, fillWhenChanged, hint, onSubmit } from "../widgets/dom.js";
import { Panel } from "../widgets/panel.js";

const MOST_COMPARED = 4;
// Settings that only make sense together. An analysis that refuses one may be run without its group.
const SEPARABLE = [["covariance", "cluster", "lags"], ["errors"], ["time"], ["variance"], ["weight_kind", "weights"]];

/** Warns that a result ignores some of the model's settings. */
export const droppedView = (names) =>
  names.length > 0 &&
  element(
    "p",
    { className: "warning" },
    `This leaves out the model’s setting for ${names.map((name) => `“${labelOf(name)}”`).join(" and ")}. `,
    "Compare its estimates, but take tests and intervals from the Fit tab.",
  );

/** Lists what the controls of an analysis may offer for this fit. */
function factsOf(fit) {
  const { columns } = state.description;
  const names = (some) => some.map(({ name }) => name);
  const terms = fit.terms.map(({ term }) => term);
  const inputs = columnsIn(rightSideOf(fit.formula), columns).filter(({ name }) => !names(fit.absorbed).includes(name));
  const references = Object.keys(fit.conventions.reference_levels ?? {});
  const asFactors = references.flatMap(
    (factor) => columns.find(({ name }) => name === factor) ?? columnsIn(factor, columns),
  );
  const tried = state.tried.slice(-MOST_COMPARED);
  return {
    terms,
    columns: names(columns),
    inputs: names(inputs),
    numbers: names(inputs.filter((column) => !column.levels && !asFactors.includes(column))),
    factors: names(columns.filter((column) => column.levels || asFactors.includes(column))),
    categorical: references,
    coefficients: names(fit.coefficients.filter(({ name, aliased }) => !aliased && name !== "(Intercept)")),
    formulas: tried.length > 1 ? tried : [fit.formula.replace(/ ~ .*/s, " ~ 1"), fit.formula],
  };
}

export class AnalysisView {
  root = element("section", { className: "analysis" });
  #controls = element("form", { className: "fields" });
  #remarks = element("div");
  #own = [];
  #entry;
  #panels;

  constructor(entry) {
    const { title, path, plots = [] } = (this.#entry = entry);
    const plotPanels = plots.map((kind) => [`/v1/plots/${kind}`, new Panel()]);
    this.#panels = new Map([...(path ? [[`/v1/${path}`, new Panel()]] : []), ...plotPanels]);
    this.root.ariaLabel = title;
    this.root.append(this.#controls, this.#remarks, this.#panels.get(`/v1/${path}`)?.root ?? "");
    this.root.append(
      element(
        "div",
        { className: "plots" },
        plotPanels.map(([, panel]) => panel.root),
      ),
    );
    onSubmit(this.#controls, () => {});
    this.root.addEventListener("refused", ({ detail }) => this.#offerToDrop(detail));
  }

  suspend() {
    for (const panel of this.#panels.values()) panel.suspend();
  }

  render(fit) {
    const { title, path, empty, editor } = this.#entry;
    fillWhenChanged(this.#controls, [fit], () => this.#controlsFor(fit));
    sync(this.#controls);
    const extra = editor?.update(this.#controls, fit) ?? {};
    const model = fittedFields();
    const dropped = this.#dropped().filter((name) => name in model);
    const values = this.#own.map((field) => [field, this.#valueOf(field)]);
    const isReady = values.every(([field, value]) => value !== undefined || !field.required);
    const own = defined(
      Object.fromEntries(values.map(([{ name, parse }, value]) => [name, value && parse ? parse(value) : value])),
    );
    fillWhenChanged(this.#remarks, [isReady, dropped.join()], () =>
      isReady ? droppedView(dropped) : hint(empty ?? "This model has nothing to show here."),
    );
    const main = this.#panels.get(`/v1/${path}`);
    for (const [each, panel] of this.#panels) {
      const isPlot = panel !== main;
      // A plot would only repeat its table's refusal.
      if (!isReady || (isPlot && main?.refusal)) panel.clear();
      else if (isPlot && main && !main.result) panel.suspend();
      else {
        const taken = fieldsOf(each);
        const untaken = ["formula", "confidence_level", ...Object.keys({ ...own, ...extra.fields })].filter(
          (name) => !(name in taken),
        );
        const fields = omit({ ...model, ...own, ...extra.fields }, [...untaken, ...dropped]);
        const request = { path: each, fields, files: extra.files, format: isPlot ? "svg" : "document" };
        panel.show(state.dataset, request, (result) =>
          isPlot ? plotImage(result, `${title}: ${each.split("/").pop()}`) : documentView(result, fit),
        );
      }
    }
  }

  #controlsFor(fit) {
    const { title, own, editor } = this.#entry;
    const schema = fieldsOf([...this.#panels.keys()][0]);
    this.#own = Object.entries(own?.(factsOf(fit)) ?? {}).map(([name, more]) => ({ ...schema[name], ...more }));
    const controls = this.#own.map((field) =>
      control(
        field,
        () => this.#valueOf(field),
        (value) => choose(title, { [field.name]: value }),
      ),
    );
    // Leaving a text box is what sends it. The button gives the user somewhere to go.
    return [controls, this.#own.some(({ lines }) => lines) && element("button", {}, "Run"), editor?.view()];
  }

  /** Gives what was chosen, if this model still offers it. */
  #valueOf({ name, first, options, ticks }) {
    const chosen = state.choices[this.#entry.title]?.[name];
    const offered = ticks && chosen?.filter((each) => ticks.includes(each));
    if (ticks) return offered?.length ? offered : undefined;
    return (options && !options.some(([value]) => value === chosen) ? undefined : chosen) ?? first;
  }

  /** Lists the settings that the user chose to do without. The choice holds for one model only. */
  #dropped() {
    const { without } = state.choices[this.#entry.title] ?? {};
    return without?.model === state.fitted ? without.names : [];
  }

  #offerToDrop({ panel: { refusal }, request, actions }) {
    const named = SETTINGS.find((name) => name in request.fields && refusal.message.includes(`\`${name}\``));
    const group = refusal.code === "invalid_request" && SEPARABLE.find((names) => names.includes(named));
    if (!group) return;
    const drop = () =>
      choose(this.#entry.title, { without: { model: state.fitted, names: [...this.#dropped(), ...group] } });
    actions.append(button(`Run it without “${labelOf(named)}”`, drop));
  }
}
