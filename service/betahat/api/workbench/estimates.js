// Views of the answers of /v1/fit, /v1/anova and /v1/standardized.

import { disclosure, element, hint } from "./dom.js";
import { count, figure, fixed, pValue } from "./numbers.js";
import { DF, F, P, PARTIAL_R2, uncertaintyColumns } from "./tables.js";
import { coefficientTable, figures, formulaLine, noticeList, table } from "./tables.js";

export function fitView({ formula, fit, rows, coefficients, conventions, notices }) {
  const references = Object.entries(conventions.reference_levels ?? {}).map(([name, level]) => `${name} = ${level}`);
  return [
    formulaLine(formula),
    figures(
      ["Rows used", rows.used === rows.total ? count(rows.used) : `${count(rows.used)} of ${count(rows.total)}`],
      [conventions.r_squared === "uncentered" ? "R², uncentered" : "R²", fixed(3)(fit.r_squared)],
      ["Adjusted R²", fixed(3)(fit.adj_r_squared)],
      ["Residual SD", figure(fit.sigma)],
      [`F on ${count(fit.df_model)} and ${count(fit.df_residual)} df`, fixed(2)(fit.f)],
      ["p", pValue(fit.p_value)],
      fit.rho !== null && ["AR(1) ρ", fixed(3)(fit.rho)],
    ),
    coefficientTable(coefficients),
    hint(
      `Standard errors: ${conventions.covariance}. AIC ${fixed(1)(fit.aic)}, BIC ${fixed(1)(fit.bic)}.`,
      references.length > 0 && ` Reference levels: ${references.join("; ")}.`,
    ),
    noticeList(notices),
  ];
}

export function anovaView({ terms, residual, total, conventions }) {
  const rows = [...terms, { term: "Residual", ...residual }, { term: "Total", ...total }];
  const columns = [["term", "Source"], DF, ["ss", "Sum of squares"], ["ms", "Mean square"], F, P, PARTIAL_R2];
  const view = table("Sums of squares", rows, columns);
  view.classList.add("with-totals");
  const { covariance } = conventions;
  return [view, covariance !== "classical" && hint(`Each F is a Wald test under ${covariance}.`)];
}

export function standardizedView({ coefficients, response }) {
  const reach = Math.max(...coefficients.flatMap((row) => [row.standardized, row.ci_low, row.ci_high].map(Math.abs)));
  const rows = coefficients.map((row) => ({ ...row, drawing: row.standardized === null ? undefined : row }));
  return [
    table("Standardized coefficients", rows, [
      ["name", "Coefficient"],
      ["standardized", "b*", fixed(3)],
      ...uncertaintyColumns(fixed(3)),
      ["drawing", "Against zero", (row) => intervalDrawing(row, reach || 1)],
    ]),
    hint(
      `The change in the response, in its standard deviations (${figure(response.std_dev)}), `,
      "for one standard deviation of each column.",
    ),
    disclosure(
      "Means and standard deviations",
      table("Means and standard deviations", coefficients, [["name", "Column"], ["mean", "Mean"], ["std_dev", "SD"]]),
    ),
  ];
}

function intervalDrawing({ standardized, ci_low, ci_high }, reach) {
  const drawing = element("span", { className: "interval", ariaHidden: true });
  const places = { "--at": standardized, "--low": ci_low ?? standardized, "--high": ci_high ?? standardized };
  for (const [name, value] of Object.entries(places)) drawing.style.setProperty(name, `${50 + (47 * value) / reach}%`);
  return drawing;
}
