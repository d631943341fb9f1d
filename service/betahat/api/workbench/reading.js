// How the service read the table: the view of /v1/datasets' answer.

import { disclosure, element, hint } from "./dom.js";
import { count } from "./numbers.js";
import { noticeList, table } from "./tables.js";

const FORMATS = { csv: "delimited text", parquet: "Parquet", arrow: "Arrow", json: "JSON", jsonl: "JSON lines" };
const MARKS = { ",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", ".": "point" };

const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function readingView(name, { dataset_id, rows, columns, reading, notices }) {
  const facts = [
    FORMATS[reading.format] ?? reading.format,
    reading.compression,
    reading.sheet && `sheet “${reading.sheet}”`,
    reading.encoding,
    reading.delimiter && `split at each ${MARKS[reading.delimiter] ?? `“${reading.delimiter}”`}`,
    reading.decimal && `decimal ${MARKS[reading.decimal]}`,
    reading.header === false && "no column names",
    reading.skip > 0 && `${counted(reading.skip, "line")} skipped`,
    reading.row_names && "row names left out",
  ];
  const hasInvalid = columns.some(({ type }) => type === "invalid");
  const list = disclosure(
    "Columns",
    table("Columns", columns, [["name", "Name"], ["type", "Type", String], ["missing", "Missing", count]]),
    hasInvalid && hint("Put an invalid column in the model to see what is wrong with it, and how to settle that."),
  );
  list.open = hasInvalid;
  return [
    element(
      "p",
      { role: "status" },
      element("strong", {}, element("bdi", {}, name)),
      ` · ${counted(rows.total, "row")}, ${counted(columns.length, "column")}`,
    ),
    hint(`Read as ${facts.filter(Boolean).join(", ")}.`),
    !dataset_id && hint("The service keeps no copy, so each request carries the file."),
    noticeList(notices.filter(({ code }) => code !== "not_cached")),
    list,
  ];
}
