// The ways to bring a table: dropped, chosen, pasted, or the sample.

import { send, urlOf } from "../service/http.js";
import { openTable } from "../state/store.js";
import { byId, collapsible, element, fill, onSubmit } from "../widgets/dom.js";

const SAMPLE_NAME = "wheat.csv";
const SAMPLE_MODEL = { response: "yield", predictors: ["nitrogen", "rainfall", "soil_ph", "seed_rate", "variety"] };

let latest = 0;

/** Copies a file's bytes. A browser would read the disk anew for each request, and so mix two versions of the file. */
export async function loaded(file) {
  try {
    return new File([await file.arrayBuffer()], file.name);
  } catch {
    throw new Error(`${file.name} could not be opened. If it is a folder, choose one of the files inside it.`);
  }
}

export function complain(text) {
  fill(byId("source-problem"), text && element("p", { className: "problem", role: "alert" }, text));
}

/** Opens what `coming` resolves to, unless another table has been asked for by then. */
async function take(coming, model) {
  const turn = ++latest;
  complain(null);
  byId("source-problem").ariaBusy = true;
  try {
    const source = await coming;
    if (turn === latest) openTable(source, model);
  } catch (error) {
    if (turn === latest) complain(error.message);
  } finally {
    if (turn === latest) byId("source-problem").ariaBusy = false;
  }
}

function takeFiles(files) {
  if (files.length > 1)
    complain(`That is ${files.length} files. The workbench reads one table, so bring one at a time.`);
  else if (files.length) take(loaded(files[0]).then((file) => ({ file })));
}

const takeText = (text) => take({ file: new File([text], "pasted.txt"), unsaved: true });

async function sample() {
  const url = urlOf(`/workbench/${SAMPLE_NAME}`);
  return { file: new File([(await send(url, null, { format: "csv" })).result], SAMPLE_NAME), url };
}

export function watchSources() {
  const picker = byId("file");
  byId("choose").onclick = byId("welcome-choose").onclick = () => picker.click();
  picker.onchange = () => {
    takeFiles([...picker.files]);
    // Or choosing the same file after editing it would do nothing.
    picker.value = "";
  };
  byId("sample").onclick = byId("welcome-sample").onclick = () => take(sample(), SAMPLE_MODEL);

  const showPasteForm = collapsible(byId("paste-toggle"));
  onSubmit(byId("paste-form"), () => {
    takeText(byId("pasted").value);
    showPasteForm(false);
  });
  document.addEventListener("paste", ({ clipboardData }) => {
    if (document.activeElement.matches("input:not([type=checkbox], [type=radio]), textarea")) return;
    const text = clipboardData.getData("text/plain");
    // Text first: a spreadsheet also puts a picture of the cells on the clipboard.
    if (text.trim().includes("\n")) takeText(text);
    else takeFiles([...clipboardData.files]);
  });

  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type !== "drop") return;
      const folder = [...event.dataTransfer.items]
        .map((item) => item.webkitGetAsEntry())
        .find((entry) => entry?.isDirectory);
      if (folder) complain(`${folder.name} is a folder. Drop one of the files inside it.`);
      else takeFiles([...event.dataTransfer.files]);
    });
  }
}
