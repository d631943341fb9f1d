// The place of one request on the page: its progress, its answer or refusal, and its command.

import { UPLOAD } from "../service/dataset.js";
import { Refusal } from "../service/http.js";
import { loadSchema } from "../service/schema.js";
import { fileNameOf } from "../service/snippets.js";
import { same } from "../state/model.js";
import { commandView } from "./command.js";
import { button, element, fill, row, save } from "./dom.js";
import { message, notice } from "./messages.js";

const MAY_PASS = ["stopped", "unreachable", "gateway", "busy", "upload_stalled"];
const NO_PLOTS = "This service cannot draw. Run `pip install '.[plots]'` in its checkout and restart it.";

export class Panel {
  /** The answer to the latest request, or else why there is none. Both are null until it is known. */
  result = null;
  refusal = null;
  /** Whether the answer has a button that saves it. */
  isSavable = true;
  #answer = element("div", { className: "answer" });
  #footer = element("footer");
  #running = new AbortController();
  #asked = null;
  #children = [];
  #status;

  /** Progress and refusals appear in `status`, if they must be seen while the panel is not. */
  constructor(root = element("div"), status = root.appendChild(element("div"))) {
    this.root = root;
    this.#status = Object.assign(status, { className: "status", tabIndex: -1 });
    root.classList.add("panel");
    root.append(this.#answer, this.#footer);
  }

  /**
   * Asks, unless that is what it last asked, and shows `render(result, panel)`. Only the latest call reaches the page.
   * An answer bubbles as an `answered` event. A refusal bubbles as `refused`, whose listeners may add to its `actions`.
   */
  show(dataset, request, render) {
    const [before, file] = [this.#asked, request.files?.new_data];
    if (before?.dataset === dataset && before.file === file && same(before.request, request)) return;
    this.#ask({ dataset, request, render, file });
  }

  /** Makes a panel inside the answer, whose work stops with this one's. */
  child() {
    this.#children.push(new Panel());
    return this.#children.at(-1);
  }

  /** Drops the request under way. What is shown stays, dimmed, so that the page does not jump. */
  suspend() {
    this.#running.abort();
    for (const child of this.#children.splice(0)) child.suspend();
    this.#asked = this.result = this.refusal = null;
    this.#answer.inert = true;
    this.#status.ariaBusy = false;
    fill(this.#status);
  }

  clear() {
    this.suspend();
    fill(this.#answer);
    fill(this.#footer);
  }

  /** Asks again, if the last request was refused. */
  retry() {
    if (this.refusal) this.#ask(this.#asked);
  }

  async #ask(asked) {
    const { dataset, request, render } = asked;
    this.suspend();
    this.#asked = asked;
    const { signal } = (this.#running = new AbortController());
    const progress = progressView(() => {
      this.#running.abort();
      this.#refuse(new Refusal("stopped", "Stopped."));
      this.#status.querySelector("button").focus();
    });
    this.#status.ariaBusy = true;
    fill(this.#status, progress.view);
    this.#showFooter(request);
    try {
      await loadSchema();
      const result = await dataset.ask(request, { signal, onProgress: progress.update });
      if (signal.aborted) return;
      this.result = result;
      this.#settle(null, render(result, this));
      this.#showFooter(request, this.#downloadButton());
      this.#status.dispatchEvent(new CustomEvent("answered", { bubbles: true }));
    } catch (error) {
      if (signal.aborted) return;
      this.#refuse(error);
      if (!(error instanceof Refusal)) throw error;
    } finally {
      progress.end();
    }
  }

  #showFooter(request, download) {
    const open = Boolean(this.#footer.firstChild?.open);
    fill(this.#footer, Object.assign(commandView(this.#asked.dataset, request), { open }), download);
  }

  #downloadButton() {
    const { dataset, request } = this.#asked;
    const format = { svg: "svg", document: "csv" }[request.format];
    const download = async () => {
      try {
        const text = format === "svg" ? this.result : await dataset.ask({ ...request, format });
        save(new File([text], fileNameOf(request, format)));
      } catch (error) {
        fill(this.#status, notice(error.message, "problem"));
      }
    };
    return this.isSavable && format && button(`Save as ${format.toUpperCase()}`, download, "link");
  }

  #settle(status, answer) {
    fill(this.#status, status);
    fill(this.#answer, answer);
    this.#answer.inert = false;
    this.#status.ariaBusy = false;
  }

  #refuse(refusal) {
    const { dataset, request } = this.#asked;
    const again = () => {
      // The button is about to go, and would take the focus with it.
      this.#status.focus();
      this.retry();
    };
    const actions = row(MAY_PASS.includes(refusal.code) && button("Try again", again));
    const heading =
      request.path === UPLOAD && element("strong", {}, element("bdi", {}, dataset.source.file.name), " was not read. ");
    [this.result, this.refusal] = [null, refusal];
    if (refusal.message.includes("`plots` extra")) {
      // Such a service still gives each plot as a Vega-Lite spec.
      this.#settle(notice(NO_PLOTS));
      this.#showFooter({ ...request, format: undefined });
    } else {
      this.#settle(
        element(
          "div",
          { className: "problem" },
          element("p", { role: "alert" }, heading, message(refusal.message)),
          actions,
        ),
      );
    }
    this.#status.dispatchEvent(
      new CustomEvent("refused", { bubbles: true, detail: { panel: this, request, actions } }),
    );
  }
}

function progressView(stop) {
  const bar = element("progress", { ariaLabel: "Progress" });
  const stage = element("span", { role: "status" }, "Working");
  const clock = element("span");
  const started = Date.now();
  const timer = setInterval(() => (clock.textContent = `${Math.round((Date.now() - started) / 1000)} s`), 1000);
  return {
    view: element("div", { className: "progress row" }, bar, stage, clock, button("Stop", stop, "link")),
    update(text, fraction) {
      if (stage.textContent !== text) stage.textContent = text;
      if (fraction === undefined) bar.removeAttribute("value");
      else bar.value = fraction;
    },
    end: () => clearInterval(timer),
  };
}
