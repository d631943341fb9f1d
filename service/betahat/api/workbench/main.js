// Joins the parts: a table is read, a model is chosen, and its results are shown.

import { watchForKey } from "./api-key.js";
import { Dataset } from "./dataset.js";
import { byId, onSubmit } from "./dom.js";
import { modelForm, offerColumns, readModel, suggestFormula, writeModel } from "./model-form.js";
import { Panel } from "./panel.js";
import { optionsForm, readOptions } from "./reading-options.js";
import { readingView } from "./reading.js";
import { clearResults, showResults } from "./results.js";
import { watchSources } from "./sources.js";

const reading = new Panel(byId("reading"));
let dataset = null;
/** The fields last sent for this table, if any. */
let model = null;

/** Reads `source` under the options now set, and fits `model` again if its columns are there. */
function read(source) {
  dataset = new Dataset(source, readOptions());
  clearResults();
  byId("model").hidden = true;
  byId("options").hidden = false;
  reading.show(dataset, { path: "/v1/datasets" }, (description) => {
    const names = new Set(description.columns.map(({ name }) => name));
    offerColumns(description.columns);
    byId("model").hidden = false;
    if (model && ("formula" in model || [model.response, ...model.predictors].every((name) => names.has(name)))) {
      writeModel(model);
      fit(model);
    }
    return readingView(source.file.name, description);
  });
}

/** `earlier` lists the models that remedies have replaced, for undoing them. */
function fit(fields, earlier = []) {
  const replace = (next, history) => {
    writeModel(next);
    fit(next, history);
    byId("fit-title").focus();
  };
  model = fields;
  byId("undo").hidden = !earlier.length;
  byId("undo").onclick = () => replace(earlier.at(-1), earlier.slice(0, -1));
  showResults(dataset, fields, {
    onFitted: ({ formula }) => suggestFormula(formula),
    adopt: (remedy) => replace(remedy, [...earlier, fields]),
  });
}

watchForKey();
watchSources((source, itsModel = null) => {
  model = itsModel;
  optionsForm.reset();
  read(source);
});
onSubmit(optionsForm, () => read(dataset.source));
onSubmit(modelForm, () => {
  fit(readModel());
  byId("fit-title").scrollIntoView({ block: "nearest" });
});
