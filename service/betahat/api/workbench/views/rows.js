// Rows as they were read, each with a way to leave it out of the model or put it back.

import { leaveOut, putBack, state } from "../state/store.js";
import { tableNamed, tableView } from "../widgets/document.js";
import { button, hint } from "../widgets/dom.js";

function rowButton(row, status) {
  const [label, act] = state.fitted.leftOut.includes(row)
    ? ["Put back", () => putBack(row)]
    : ["Leave out", () => leaveOut([row])];
  const isOffered = status === "used" || label === "Put back";
  return isOffered && Object.assign(button(label, act, "small"), { ariaLabel: `${label} row ${row}` });
}

/** Lists rows in `panel`. `fields` are those of /v1/rows, and `more(result)` adds to the view. */
export function showRows(panel, fields, more = () => null) {
  // It would be only these few rows.
  panel.isSavable = false;
  panel.show(state.dataset, { path: "/v1/rows", fields, format: "document" }, (result) => {
    const table = tableNamed(result, "rows");
    if (!table) return hint("There are no such rows.");
    const view = tableView(table, fields.formula && ((index) => rowButton(result.row[index], result.status[index])));
    view
      .querySelectorAll("tbody tr")
      .forEach((line, index) => line.classList.toggle("left-out", result.status[index] !== "used"));
    return [view, more(result)];
  });
  return panel.root;
}
