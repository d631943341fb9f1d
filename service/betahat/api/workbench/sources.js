// The ways to bring a table: dropped, chosen, pasted, or the sample.

import { byId, collapsible, onSubmit } from "./dom.js";
import { urlOf } from "./http.js";

const SAMPLE_NAME = "wheat.csv";
const SAMPLE_MODEL = { response: "yield", predictors: ["nitrogen", "rainfall", "soil_ph", "seed_rate", "variety"] };

const sampleUrl = urlOf(`/workbench/${SAMPLE_NAME}`);
const sample = fetch(sampleUrl).then(async (response) => new File([await response.blob()], SAMPLE_NAME));

/** Calls `onTable(source)` for each new table, and `onTable(source, model)` for the sample. */
export function watchSources(onTable) {
  let taken = 0;
  const take = (source, model) => {
    taken++;
    onTable(source, model);
  };
  const takeText = (text) => take({ file: new File([text], "pasted.txt"), unsaved: true });
  const picker = byId("file");
  byId("choose").onclick = () => picker.click();
  picker.onchange = () => {
    if (picker.files.length) take({ file: picker.files[0] });
    // Or choosing the same file after editing it would do nothing.
    picker.value = "";
  };

  byId("sample").onclick = byId("welcome-sample").onclick = async () => {
    const before = taken;
    const file = await sample;
    if (taken === before) take({ file, url: sampleUrl }, SAMPLE_MODEL);
  };

  collapsible(byId("paste-toggle"));
  onSubmit(byId("paste-form"), () => takeText(byId("pasted").value));
  document.addEventListener("paste", ({ clipboardData }) => {
    if (document.activeElement.matches("input, textarea")) return;
    const text = clipboardData.getData("text/plain");
    // Text first: a spreadsheet also puts a picture of the cells on the clipboard.
    if (text.trim().includes("\n")) takeText(text);
    else if (clipboardData.files.length) take({ file: clipboardData.files[0] });
  });

  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      byId("drop-zone").classList.toggle("ready", type === "dragover");
      if (type === "drop" && event.dataTransfer.files.length) take({ file: event.dataTransfer.files[0] });
    });
  }
}
