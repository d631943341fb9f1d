// A program on the generated TypeScript client, with no cast and no `any`.

import createClient from "openapi-fetch";
import type { components, paths } from "./betahat.js";

type Schemas = components["schemas"];
declare const process: { argv: string[] };

const [baseUrl, key, columns, csv] = process.argv.slice(2);
const client = createClient<paths, `${string}/${string}json`>({ baseUrl, headers: { Authorization: `Bearer ${key}` } });
const data: Schemas["Columns"] = JSON.parse(columns);
const formula = "price ~ area + age + district";

function answer<T>({ data, error }: { data?: T; error?: Schemas["Problem"] }): T {
  if (data === undefined) throw new Error(error?.detail);
  return data;
}

async function predict(body: Omit<Schemas["PredictRequest"], "new_data">) {
  const new_data = [{ area: 100, age: 20, district: "Hills" }];
  const result = answer(await client.POST("/v1/predict", { body: { ...body, new_data } }));
  // The operation also answers CSV and Arrow, which are typed as strings.
  if (typeof result === "string") throw new Error("Expected JSON.");
  const { estimate, pi_high, status } = result.predictions;
  return [estimate[0], pi_high[0], status[0]];
}

const fit = answer(await client.POST("/v1/fit", { body: { data, formula, export: true } }));
const dataset_id: string | null = fit.dataset_id;
const area: number | null = fit.coefficients[1].estimate;
const extra = answer(await client.POST("/v1/extra-ss", { body: { dataset_id, formula, test: ["age", "district"] } }));

const uploaded = answer(
  await client.POST("/v1/datasets", {
    params: { query: { decimal: "." } },
    headers: { "Content-Type": "application/octet-stream" },
    body: csv,
    bodySerializer: (file) => file,
  }),
);
const robust = answer(
  await client.POST("/v1/fit", { body: { dataset_id: uploaded.dataset_id, formula, covariance: "HC3" } }),
);
const plot = answer(await client.POST("/v1/plots/qq", { body: { dataset_id, formula } }));
const refused = await client.POST("/v1/fit", { body: { data, formula: "prize ~ area" } });

console.log(
  JSON.stringify({
    area,
    r_squared: fit.fit.r_squared,
    robust_error: robust.coefficients[1].std_error,
    f: extra.f,
    from_id: await predict({ dataset_id, formula }),
    from_model: await predict({ model: fit.model }),
    plotted_rows: typeof plot === "string" ? null : plot.usermeta.rows.used,
    refusal: refused.error?.code,
  }),
);

/** Never run: tsc fails if any of these is accepted. */
export function mistakes() {
  // @ts-expect-error There is no such covariance.
  client.POST("/v1/fit", { body: { data, formula, covariance: "HC9" } });
  // @ts-expect-error `test` is required.
  client.POST("/v1/extra-ss", { body: { data, formula } });
  // @ts-expect-error A cell cannot be a list.
  client.POST("/v1/fit", { body: { data: { x: [[1]] }, formula } });
  // @ts-expect-error A figure may be null.
  fit.fit.r_squared.toFixed();
  // @ts-expect-error There is no such code.
  refused.error?.code === "no_such_code";
}
