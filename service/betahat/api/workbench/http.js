// One POST to the service, with the API key, progress, and patience while it is busy.

const BUSY_RETRIES = 5;

export const credentials = { key: "" };

/** A refusal, with the `code` and `detail` of the service's problem. */
export class Refusal extends Error {
  constructor(code, detail) {
    super(detail);
    this.code = code;
  }
}

/** Relative to the page, so that a proxy may serve it under a prefix. */
export function urlOf(path, query = {}) {
  const url = new URL(`.${path}`, location.origin + location.pathname);
  url.search = new URLSearchParams(query);
  return url.href;
}

/** Resolves to `{ result, datasetId }`. The result is parsed JSON, or text if `accept` names another type. */
export async function post(url, body, { accept, signal, onProgress }) {
  for (let retries = 0; ; retries++) {
    const reply = await exchange(url, body, accept, signal, onProgress);
    if (reply.status < 300) {
      const result = accept ? reply.responseText : JSON.parse(reply.responseText);
      return { result, datasetId: result.dataset_id ?? reply.getResponseHeader("Betahat-Dataset-Id") };
    }
    const refusal = refusalIn(reply);
    if (refusal.code !== "busy" || retries === BUSY_RETRIES) throw refusal;
    onProgress("The service is busy. Waiting");
    await new Promise((resume) => setTimeout(resume, 1000 * (Number(reply.getResponseHeader("Retry-After")) || 1)));
  }
}

// XMLHttpRequest, because fetch cannot report an upload's progress.
function exchange(url, body, accept, signal, onProgress) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const isForm = body instanceof FormData;
    const request = new XMLHttpRequest();
    request.open("POST", url);
    request.setRequestHeader("Accept", accept ?? "application/json");
    if (!isForm) request.setRequestHeader("Content-Type", "application/json");
    if (credentials.key) request.setRequestHeader("Authorization", `Bearer ${credentials.key}`);
    request.upload.onprogress = ({ loaded, total }) =>
      loaded < total ? onProgress("Sending the table", loaded / total) : onProgress("Working");
    request.onload = () => resolve(request);
    request.onabort = () => reject(signal.reason);
    request.onerror = () => {
      const otherCause = isForm ? " If the file has changed or moved, choose it again." : "";
      reject(new Refusal("unreachable", `The service did not answer. Check that it is running.${otherCause}`));
    };
    signal.addEventListener("abort", () => request.abort());
    request.send(isForm ? body : JSON.stringify(body));
  });
}

function refusalIn(reply) {
  if (reply.getResponseHeader("Content-Type") !== "application/problem+json") {
    return new Refusal("gateway", `Something in front of the service answered with status ${reply.status}.`);
  }
  const { code, detail } = JSON.parse(reply.responseText);
  return new Refusal(code, detail);
}
