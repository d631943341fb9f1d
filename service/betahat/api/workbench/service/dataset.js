// A file and its reading options. Requests name it by id while the service keeps it, and carry it otherwise.

import { send, urlOf } from "./http.js";

export const UPLOAD = "/v1/datasets";

/** Gives a request's fields as the parts of a form: what is not a string is written as JSON. */
export const formParts = (fields) =>
  Object.entries(fields).map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]);

export class Dataset {
  #id = null;
  #lastUpload = Promise.resolve();

  /** `source` is `{ file }`, with `url` if it can be fetched, or `unsaved` if it exists only in this page. */
  constructor(source, options) {
    this.source = source;
    this.options = options;
  }

  /** `request` is `{ path, fields, files, format }`, and `watch` is `{ signal, onProgress }`. */
  async ask(request, watch) {
    const byId = () => this.#byId(request, watch);
    // One upload at a time: the first may earn an id that spares the rest.
    return (await byId()) ?? this.#inTurn(async () => (await byId()) ?? this.#withFile(request, watch));
  }

  async #byId({ path, fields, files, format }, watch) {
    if (!this.#id || path === UPLOAD) return null;
    const named = { dataset_id: this.#id, ...fields };
    try {
      return (await send(urlOf(path, { format }), files ? formOf(named, files) : named, { format, ...watch })).result;
    } catch (error) {
      if (error.code !== "dataset_not_cached") throw error;
      this.#id = null;
      return null;
    }
  }

  async #withFile({ path, fields = {}, files, format }, watch) {
    const form = formOf(fields, { data: this.source.file, ...files });
    const { result, datasetId } = await send(urlOf(path, { ...this.options, format }), form, { format, ...watch });
    this.#id = datasetId;
    return result;
  }

  #inTurn(upload) {
    const turn = this.#lastUpload.then(upload);
    this.#lastUpload = turn.catch(() => {});
    return turn;
  }
}

function formOf(fields, files) {
  const form = new FormData();
  for (const [name, file] of Object.entries(files)) form.append(name, file, name);
  // As a plain string, a line break in a column's name would be rewritten as CRLF.
  for (const [name, text] of formParts(fields)) form.append(name, new Blob([text]));
  return form;
}
