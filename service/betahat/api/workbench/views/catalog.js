// The analyses in each tab. To add one, add a line: its tables and its controls' types come from the service.
//
// `path` is the analysis, and `plots` are drawn from the same fields. `own` names the fields that get a control, each with
// what to add to its schema (see widgets/controls.js), given the model at hand (see `factsOf` in analysis.js). `first` is a
// control's value until it is set, and `parse` turns its value into the field's. `empty` is said while a required
// field has no value.

import { newRowsEditor } from "./new-rows.js";

const among = (names) => ({ options: names.map((name) => [name, name]) });
const oneOf = (names) => ({ ...among(names), required: true, first: names[0] });
const linesOf = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
const NO_TERMS = "(no terms)";
const SS_TYPES = [
  [1, "Type I: in sequence"],
  [2, "Type II: given the others"],
  [3, "Type III: given all"],
];

// "age = 10, 40; region = North" gives each column its values.
const valuesOf = (text) =>
  text
    .split(",")
    .map((each) => each.trim())
    .map((each) => (each && isFinite(each) ? Number(each) : each));
const AT = {
  placeholder: "x = 10, 40; g = B",
  parse: (text) =>
    Object.fromEntries(
      linesOf(text.replaceAll(";", "\n"))
        .map((part) => part.split(/\s*=(.*)/s))
        .map(([name, values = ""]) => [name, valuesOf(values)]),
    ),
};

export const TABS = {
  Plots: [
    {
      title: "Fitted curve",
      plots: ["fit"],
      own: ({ inputs, factors }) => ({
        term: { ...among(inputs), label: "Plot against", placeholder: "Automatic" },
        by: { ...among(factors), label: "One curve for each" },
        points: {},
      }),
    },
    { title: "Residuals", plots: ["residuals", "qq", "scale-location", "leverage"] },
    {
      title: "By column",
      plots: ["residuals"],
      own: ({ inputs, columns }) => ({ term: { ...oneOf(columns), first: inputs[0], label: "Residuals against" } }),
    },
    { title: "Added variable", plots: ["added-variable"], own: ({ coefficients }) => ({ term: oneOf(coefficients) }) },
    { title: "Influence", plots: ["cooks", "dffits"] },
    { title: "Estimates", plots: ["coefficients", "observed-fitted"] },
  ],
  Effects: [
    {
      title: "Slopes",
      path: "slopes",
      empty: "A slope needs a numeric predictor.",
      own: ({ numbers, factors }) => ({
        variable: oneOf(numbers),
        over: { ...among(factors), label: "For each" },
        at: AT,
      }),
      plots: ["slopes"],
    },
    {
      title: "Means",
      path: "means",
      empty: "Adjusted means need a categorical predictor.",
      own: ({ categorical, factors }) => ({
        variable: oneOf(categorical),
        over: { ...among(factors), label: "For each" },
        at: AT,
        adjust: {},
      }),
      plots: ["means"],
    },
    {
      title: "Importance",
      path: "importance",
      own: () => ({ resamples: { label: "Bootstrap resamples" } }),
      plots: ["importance"],
    },
    { title: "Standardized", path: "standardized" },
  ],
  Tests: [
    { title: "Sums of squares", path: "anova", own: () => ({ type: { options: SS_TYPES } }) },
    {
      title: "Extra sum of squares",
      path: "extra-ss",
      empty: "Tick the terms to test together.",
      own: ({ terms }) => ({
        test: { ticks: terms, label: "Test" },
        given: {
          ticks: [NO_TERMS, ...terms],
          label: "Given (if none is ticked, all others)",
          parse: (ticked) => ticked.filter((term) => term !== NO_TERMS),
        },
      }),
    },
    {
      title: "Hypothesis",
      path: "hypothesis",
      empty: "Write an equation in the coefficients, one to a line.",
      own: ({ coefficients: [one = "a", other = "0"] }) => ({
        constraints: { lines: 2, required: true, placeholder: `${one} = ${other}`, parse: linesOf },
      }),
    },
    { title: "Collinearity", path: "collinearity", plots: ["correlation"] },
  ],
  Predict: [
    { title: "New rows", path: "predict", editor: newRowsEditor, plots: ["fit"] },
    {
      title: "Cross-validation",
      path: "evaluate",
      own: ({ factors }) => ({ folds: { first: 5 }, by: { ...among(factors), label: "For each" } }),
    },
    {
      title: "Inverse prediction",
      path: "calibrate",
      empty: "Give readings of the response, to find the values of a predictor that gave them.",
      own: ({ numbers }) => ({
        variable: oneOf(numbers),
        observed: { label: "Readings", placeholder: "1.2, 3.5", parse: valuesOf },
        at: AT,
      }),
    },
  ],
  Compare: [
    {
      title: "Side by side",
      path: "compare",
      own: ({ formulas }) => ({
        formulas: { lines: 4, label: "Formulas, one to a line", first: formulas.join("\n"), parse: linesOf },
      }),
    },
    {
      title: "By group",
      path: "fit-groups",
      empty: "Tick the columns that make the groups.",
      own: ({ columns }) => ({ by: { ticks: columns } }),
    },
    { title: "Select terms", path: "select", own: () => ({ search: {}, criterion: {} }) },
  ],
};
