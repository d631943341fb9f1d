// A file and its reading options. Requests name it by id while the service keeps it, and carry it otherwise.

import { post, urlOf } from "./http.js";

/** A request's fields as the parts of a form: what is not a string is written as JSON. */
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

  /** `request` is `{ path, fields, accept }`, and `watch` is `{ signal, onProgress }`. */
  async ask({ path, fields = {}, accept }, watch) {
    const settings = { accept, ...watch };
    const byId = () => this.#byId(path, fields, settings);
    // One upload at a time: the first may earn an id that spares the rest.
    return (await byId()) ?? this.#inTurn(async () => (await byId()) ?? this.#withFile(path, fields, settings));
  }

  async #byId(path, fields, settings) {
    const id = this.#id;
    if (!id) return null;
    try {
      return (await post(urlOf(path), { dataset_id: id, ...fields }, settings)).result;
    } catch (error) {
      if (error.code !== "dataset_not_cached") throw error;
      this.#id = null;
      return null;
    }
  }

  async #withFile(path, fields, settings) {
    const form = new FormData();
    form.append("data", this.source.file, "data");
    // As a plain string, a line break in a column's name would be rewritten as CRLF.
    for (const [name, text] of formParts(fields)) form.append(name, new Blob([text]));
    const { result, datasetId } = await post(urlOf(path, this.options), form, settings);
    this.#id = datasetId;
    return result;
  }

  #inTurn(upload) {
    const turn = this.#lastUpload.then(upload);
    this.#lastUpload = turn.catch(() => {});
    return turn;
  }
}
