// The place of one request on the page: its progress, its answer or refusal, and its command.

import { commandView } from "./command.js";
import { button, element, fill } from "./dom.js";
import { Refusal } from "./http.js";

export class Panel {
  #status = element("div", { className: "status" });
  #answer = element("div", { className: "answer" });
  #command = element("div");
  #running = new AbortController();

  constructor(root) {
    this.root = root;
    root.append(this.#status, this.#answer, this.#command);
  }

  /**
   * Asks, and shows `render(result)`. Only the latest call ever reaches the page.
   * A refusal bubbles as a `refused` event, whose listeners may add `actions` to it or call `retry`.
   */
  async show(dataset, request, render) {
    this.suspend();
    const { signal } = (this.#running = new AbortController());
    const again = () => this.show(dataset, request, render);
    const progress = progressView(() => {
      this.suspend();
      this.#refuse({ refusal: new Refusal("stopped", "Stopped."), dataset, request, retry: again });
      this.#status.querySelector("button").focus();
    });
    this.root.hidden = false;
    this.root.ariaBusy = true;
    fill(this.#status, progress.view);
    this.showCommand(dataset, request);
    try {
      const result = await dataset.ask(request, { signal, onProgress: progress.update });
      if (signal.aborted) return;
      this.#settle(null, render(result));
    } catch (error) {
      if (signal.aborted) return;
      this.#refuse({ refusal: error, dataset, request, retry: () => signal.aborted || again() });
      if (!(error instanceof Refusal)) throw error;
    } finally {
      progress.end();
    }
  }

  showCommand(dataset, request) {
    const open = Boolean(this.#command.firstChild?.open);
    fill(this.#command, Object.assign(commandView(dataset, request), { open }));
  }

  /** Drops the request under way. What is shown stays, dimmed, so that the page does not jump. */
  suspend() {
    this.#running.abort();
    this.#answer.inert = true;
    this.root.ariaBusy = false;
    fill(this.#status);
  }

  clear() {
    this.suspend();
    fill(this.#answer);
    fill(this.#command);
  }

  #settle(status, answer) {
    fill(this.#status, status);
    fill(this.#answer, answer);
    this.#answer.inert = false;
    this.root.ariaBusy = false;
  }

  #refuse(detail) {
    const { refusal, retry } = detail;
    const mayPass = ["stopped", "unreachable", "gateway", "busy", "upload_stalled"].includes(refusal.code);
    const actions = element("div", { className: "row" }, mayPass && button("Try again", retry));
    this.#settle(element("div", { className: "problem" }, element("p", { role: "alert" }, refusal.message), actions));
    this.root.dispatchEvent(new CustomEvent("refused", { bubbles: true, detail: { ...detail, actions } }));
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
