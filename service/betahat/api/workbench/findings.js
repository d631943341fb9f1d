// What /v1/diagnostics found, and a button that runs each finding's remedy.

import { button, disclosure, element, hint } from "./dom.js";
import { count, figure, fixed } from "./numbers.js";
import { Panel } from "./panel.js";
import { plotImage, plotRequest } from "./plots.js";
import { P, coefficientTable, figures, formulaLine, noticeList, table } from "./tables.js";

const words = (name) => name.replaceAll("_", " ");
const TEST_NAMES = {
  breusch_pagan: "Breusch–Pagan",
  breusch_godfrey: "Breusch–Godfrey",
  durbin_watson: "Durbin–Watson",
  shapiro_wilk: "Shapiro–Wilk",
  jarque_bera: "Jarque–Bera",
  white: "White",
  reset: "RESET",
  lack_of_fit: "Lack of fit",
  outlier: "Largest residual",
};

// The remedies that are other methods. One at /v1/fit becomes the page's model instead.
const METHODS = {
  "/v1/box-cox": { label: "Find the best power", view: boxCoxView },
  "/v1/robust-fit": {
    label: "Run a robust fit",
    view: (fit) => methodView(fit, ["Scale", figure(fit.scale)], ["Rows downweighted", count(fit.downweighted_count)]),
  },
  "/v1/ridge": {
    label: "Run ridge regression",
    view: (fit) => methodView(fit, ["Penalty", figure(fit.penalty)], ["Effective df", figure(fit.effective_df)]),
  },
};
const OTHER_METHOD = { label: "Run the remedy", view: (result) => element("pre", {}, JSON.stringify(result, null, 2)) };

/** `context` is `{ dataset, fields, fitted, adopt, track }`: `adopt` refits, and `track` ties a panel to this fit. */
export function diagnosticsView({ findings, tests, observations, flagged }, context) {
  const isTested = tests.some((test) => test.statistic !== null);
  const verdict = isTested
    ? "No departure from the assumptions is both significant and large. Look at the plots all the same."
    : "The assumptions could not be tested on this fit.";
  return [
    findings.map((finding) => findingView(finding, context)),
    !findings.length && element("p", { className: isTested ? "clear" : "notice" }, verdict),
    disclosure("Tests of the assumptions", testTable(tests)),
    flagged > 0 && disclosure(`Rows that stand out (${count(flagged)})`, rowTable(observations)),
  ];
}

function findingView({ assumption, message, remedy }, context) {
  return element(
    "article",
    { className: "finding" },
    element("h3", {}, words(assumption)),
    element("p", {}, message),
    remedy.path === "/v1/fit" ? refitButton(remedy.fields, context) : methodButton(remedy, context),
  );
}

function refitButton(fields, { fitted, adopt }) {
  const change = fields.formula === fitted.formula ? "Refit to allow for it" : "Refit with this formula";
  return element(
    "div",
    { className: "row" },
    button(change, () => adopt(fields), "primary"),
    fields.formula !== fitted.formula && element("code", {}, fields.formula),
  );
}

function methodButton({ path, fields }, context) {
  const panel = context.track(new Panel(element("div", { className: "remedy", hidden: true })));
  const isPlot = path.startsWith("/v1/plots/");
  const { label, view } = isPlot
    ? { label: "Draw the plot", view: (svg) => plotImage(svg, "The plot that the finding points to") }
    : (METHODS[path] ?? OTHER_METHOD);
  const request = isPlot ? plotRequest(path, fields) : { path, fields };
  const run = () => panel.show(context.dataset, request, (result) => view(result, context));
  return [button(label, run, "primary"), panel.root];
}

function methodView({ coefficients, notices }, ...headline) {
  return [figures(...headline), coefficientTable(coefficients), noticeList(notices)];
}

function boxCoxView({ power, ci_low, ci_high, suggested, notices }, { fitted, fields, adopt }) {
  const formula = suggested?.formula;
  // A formula cannot be sent beside picked columns.
  const { response, predictors, ...kept } = fields;
  return [
    figures(["Box–Cox power", fixed(2)(power)], ["95% interval", `${fixed(2)(ci_low)} to ${fixed(2)(ci_high)}`]),
    noticeList(notices, fitted.notices),
    formula && formula !== fitted.formula
      ? [formulaLine(formula), button("Refit with this formula", () => adopt({ ...kept, formula }), "primary")]
      : hint("No round power does better than the response as it is."),
  ];
}

function testTable(tests) {
  const named = tests.map((test) => ({ ...test, name: TEST_NAMES[test.name] ?? words(test.name) }));
  const columns = [
    ["name", "Test"],
    ["assumption", "Assumption", words],
    ["statistic", "Statistic", fixed(3)],
    ["df", "df", (df, { df_residual }) => [df, df_residual].filter(Boolean).map(count).join(" and ")],
    P,
  ];
  return [table("Tests", named, columns), named.map(({ name, reason }) => reason && hint(`${name}: ${reason}`))];
}

function rowTable(observations) {
  const columns = [
    ["row", "Row"],
    ["fitted", "Fitted"],
    ["residual", "Residual"],
    ["studentized_residual", "Studentized", fixed(2)],
    ["leverage", "Leverage", fixed(3)],
    ["cooks_distance", "Cook’s D", fixed(3)],
    ["flags", "Flagged for", (flags) => flags.map(words).join(", ")],
  ];
  const rows = observations.row.map((_, index) =>
    Object.fromEntries(columns.map(([field]) => [field, observations[field][index]])),
  );
  return [table("Rows that stand out", rows, columns), hint("Worst first. Rows count from 0, below the column names.")];
}
