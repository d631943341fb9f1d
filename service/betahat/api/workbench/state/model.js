// The model form as a plain value, and the API's fields that follow from it. Nothing here touches the page.

const MOST_TICKED_UNASKED = 12;
const NAME = /`((?:[^`\\]|\\.)*)`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|([\p{L}_.][\p{L}\p{M}\p{N}_.]*)(\s*\()?/gu;

/** The fields that the form holds just as the API takes them. One that is undefined is at its default. */
export const SETTINGS = [
  ...["where", "missing", "weights", "weight_kind", "variance"],
  ...["covariance", "cluster", "lags", "errors", "time", "confidence_level"],
];
/** The parts of the form that make the formula. `formula` is null until one is typed. */
const TERMS = ["mode", "response", "predictors", "absorbed", "formula"];

export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
export const pick = (object, names) => Object.fromEntries(names.map((name) => [name, object[name]]));
export const omit = (object, names) =>
  pick(
    object,
    Object.keys(object).filter((name) => !names.includes(name)),
  );
export const defined = (object) =>
  omit(
    object,
    Object.keys(object).filter((name) => object[name] === undefined),
  );

const quoted = (text, mark) => mark + text.replaceAll("\\", "\\\\").replaceAll(mark, `\\${mark}`) + mark;
const inFormula = (name) => (/^[\p{L}_][\p{L}\p{Nd}_.]*$/u.test(name) ? name : quoted(name, "`"));

/** Makes a first guess at a model of these columns. */
export function guessForm(columns, rows) {
  const countsRows = ({ min, max, mean }) => rows > 9 && max - min === rows - 1 && mean === (min + max) / 2;
  const numbers = columns.filter(({ type }) => type === "number");
  // A column that merely numbers the rows explains nothing, unless there is nothing else.
  const measures = numbers.filter((column) => !countsRows(column));
  const [first = columns[0], ...others] = measures.length > 1 ? measures : [...measures, ...numbers.filter(countsRows)];
  const predictors = others.slice(0, MOST_TICKED_UNASKED).map(({ name }) => name);
  return {
    mode: "columns",
    response: first?.name,
    predictors,
    absorbed: [],
    formula: null,
    references: [],
    leftOut: [],
  };
}

/** Says whether the service listed every level of a column, and not only the commonest. */
export const hasAllLevels = ({ levels, missing }, { rows }) =>
  levels.reduce((sum, { count }) => sum + count, missing) === rows.total;

// `references` are pairs of a column and a level. `levels` must name all the others too; C() need not.
function referencesOf(form, description) {
  const [orders, wrapped] = [[], new Map()];
  for (const [name, first] of form.references) {
    const column = description.columns.find((each) => each.name === name);
    if (!column?.levels) continue;
    const others = column.levels.map((level) => level.name).filter((level) => level !== first);
    others.sort(new Intl.Collator("en", { numeric: true }).compare);
    if (!hasAllLevels(column, description)) wrapped.set(name, `C(${inFormula(name)}, ref = ${quoted(first, '"')})`);
    else if (others.length < column.levels.length) orders.push([name, [first, ...others]]);
  }
  return { levels: orders.length ? Object.fromEntries(orders) : undefined, wrapped };
}

/** Gives the formula that was typed, or else that of the columns picked. */
export function formulaOf(form, description) {
  if (form.mode === "formula" && form.formula !== null) return form.formula;
  const { wrapped } = referencesOf(form, description);
  const absorbed = form.absorbed.filter((name) => name !== form.response);
  const roles = [form.response, ...absorbed];
  const terms = form.predictors
    .filter((name) => !roles.includes(name))
    .map((name) => wrapped.get(name) ?? inFormula(name));
  const sides = [terms.join(" + ") || "1", absorbed.map(inFormula).join(" + ")];
  return `${inFormula(form.response ?? "")} ~ ${sides.filter(Boolean).join(" | ")}`;
}

/** Gives the model fields of a request. Rows that were left out one by one join the filter. */
export function modelFields(form, description) {
  const rows = form.leftOut.length ? `!(row() %in% c(${form.leftOut.join(", ")}))` : undefined;
  return defined({
    formula: formulaOf(form, description),
    levels: referencesOf(form, description).levels,
    ...pick(form, SETTINGS),
    where: form.where && rows ? `(${form.where}) & ${rows}` : (form.where ?? rows),
  });
}

/** Gives `fitted` as a remedy's fields would have it. `formula` is the service's spelling of the present one. */
export function withRemedy(fitted, formula, fields) {
  const terms = fields.formula === formula ? {} : { mode: "formula", formula: fields.formula };
  return { ...fitted, ...pick(fields, SETTINGS), where: fitted.where, ...terms };
}

/** Carries the change from `before` to `after` into `form`, except where the form has edits of its own. */
export function keepingEdits(form, before, after) {
  const groups = [TERMS, ...[...SETTINGS, "references", "leftOut"].map((name) => [name])];
  const edited = groups.filter((names) => !same(pick(form, names), pick(before, names)));
  return { ...after, ...pick(form, edited.flat()) };
}

/** Gives `form` for a table that was read again, or null if its response is gone. */
export function carriedOver(form, before, after) {
  const [old, names] = [before ?? after, after].map(({ columns }) => columns.map(({ name }) => name));
  // Under another encoding, the same column has another name.
  const isRespelled = before && before.reading.encoding !== after.reading.encoding && old.length === names.length;
  const renamed = (name) => (names.includes(name) ? name : isRespelled ? names[old.indexOf(name)] : undefined);
  if (!form || (form.mode === "columns" && renamed(form.response) === undefined)) return null;
  const kept = (some) => some.map(renamed).filter((name) => name !== undefined);
  const picked = {
    response: renamed(form.response) ?? names[0],
    predictors: kept(form.predictors),
    absorbed: kept(form.absorbed),
  };
  // A row's number means another row once the table starts or ends elsewhere.
  const place = ({ rows, reading }) => [rows.total, reading.sheet, reading.skip, reading.options?.range];
  return { ...form, ...picked, leftOut: same(place(before ?? after), place(after)) ? form.leftOut : [] };
}

/** Gives what follows the ~ of a formula as the service spells it. */
export const rightSideOf = (formula) => formula.replace(/^.*? ~ /s, "");

/** Lists the columns that some expressions name. */
export function columnsIn(text, columns) {
  const names = [...text.matchAll(NAME)].map(
    ([, odd, plain, call]) => odd?.replace(/\\(.)/g, "$1") ?? (!call && plain),
  );
  const likeness = (name) => name.replace(/\s/g, "").toLowerCase();
  // As the service does, take a name that no column has for one that differs only in case or spacing.
  const find = (name) =>
    columns.find((each) => each.name === name) ?? columns.find((each) => likeness(each.name) === likeness(name));
  return [...new Set(names.filter(Boolean).map(find).filter(Boolean))];
}
