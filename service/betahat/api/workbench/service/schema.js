// What the service's OpenAPI document says of each field and reading option. Controls are made from it.

import { send, urlOf } from "./http.js";

let loading = null;
let openapi = null;

/** Resolves once the other functions here can be called. After a failure, the next call tries again. */
export function loadSchema() {
  loading ??= send(urlOf("/openapi.json")).then(
    ({ result }) => (openapi = result),
    (error) => {
      loading = null;
      throw error;
    },
  );
  return loading;
}

export const hasSchema = () => openapi !== null;

const resolved = (schema) => ({ ...openapi.components.schemas[schema.$ref?.split("/").pop()], ...schema });

/** Gives `{ name, description, type, choices, usual }`, where `usual` is the default. */
function fieldOf(name, schema, description = schema.description ?? "") {
  const { type, enum: choices, const: only } = resolved(schema.anyOf?.[0] ?? schema);
  const usual = description.match(/Default: `(.*)`\.$/)?.[1];
  return {
    name,
    description: description.replaceAll("`", ""),
    type,
    choices: choices ?? (only && [only]) ?? (type === "boolean" ? [true, false] : undefined),
    usual: usual && JSON.parse(usual),
  };
}

/** Gives the fields of the request at `path`, by name. */
export function fieldsOf(path) {
  const { properties, required = [] } = resolved(
    openapi.paths[path].post.requestBody.content["application/json"].schema,
  );
  const described = ([name, schema]) => [name, { ...fieldOf(name, schema), required: required.includes(name) }];
  return Object.fromEntries(Object.entries(properties).map(described));
}

export const readingOptions = () =>
  Object.values(openapi.components.parameters).map(({ name, schema, description }) =>
    fieldOf(name, schema, description.replace("For a file. ", "")),
  );
