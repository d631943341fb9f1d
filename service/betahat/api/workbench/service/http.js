// One request to the service, with the API key, progress, and patience while it is busy.

const BUSY_RETRIES = 5;
const MEDIA_TYPES = { svg: "image/svg+xml", html: "text/html", csv: "text/csv" };

export const credentials = { key: "" };

/** A refusal, with the `code` and `detail` of the service's problem. */
export class Refusal extends Error {
  constructor(code, detail) {
    super(detail);
    this.code = code;
  }
}

/** Gives a URL relative to the page, so that a proxy may serve it under a prefix. */
export function urlOf(path, query = {}) {
  const url = new URL(`.${path}`, location.origin + location.pathname);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined));
  return url.href;
}

/** POSTs `body`, or GETs without one. Resolves to `{ result, datasetId }`: text for svg, html and csv, else JSON. */
export async function send(url, body, { format, signal, onProgress = () => {} } = {}) {
  const mediaType = MEDIA_TYPES[format] ?? "application/json";
  for (let retries = 0; ; retries++) {
    const reply = await exchange(url, body, signal, onProgress);
    if (reply.status < 300 && isFromService(reply, mediaType)) {
      const result = format in MEDIA_TYPES ? reply.responseText : JSON.parse(reply.responseText);
      return { result, datasetId: result.dataset_id ?? reply.getResponseHeader("Betahat-Dataset-Id") };
    }
    const refusal = refusalIn(reply);
    if (refusal.code !== "busy" || retries === BUSY_RETRIES) throw refusal;
    onProgress("The service is busy. Waiting");
    await new Promise((resume) => setTimeout(resume, 1000 * (Number(reply.getResponseHeader("Retry-After")) || 1)));
  }
}

// XMLHttpRequest, because fetch cannot report an upload's progress.
function exchange(url, body, signal, onProgress) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const isJson = body && !(body instanceof FormData);
    const request = new XMLHttpRequest();
    request.open(body ? "POST" : "GET", url);
    if (isJson) request.setRequestHeader("Content-Type", "application/json");
    if (credentials.key) request.setRequestHeader("Authorization", `Bearer ${credentials.key}`);
    request.upload.onprogress = ({ loaded, total }) =>
      loaded < total ? onProgress("Sending the table", loaded / total) : onProgress("Working");
    request.onload = () => resolve(request);
    request.onabort = () => reject(signal?.reason);
    request.onerror = () => reject(new Refusal("unreachable", "The service did not answer. Check that it is running."));
    signal?.addEventListener("abort", () => request.abort());
    request.send(isJson ? JSON.stringify(body) : body);
  });
}

// A proxy's sign-in page comes with status 200, and must not be saved as a report.
const isFromService = (reply, mediaType) =>
  reply.getResponseHeader("Content-Type")?.startsWith(mediaType) &&
  (mediaType !== MEDIA_TYPES.html || reply.responseText.includes('class="betahat"'));

function refusalIn(reply) {
  if (isFromService(reply, "application/problem+json")) {
    const { code, detail, request_id } = JSON.parse(reply.responseText);
    return new Refusal(code, code === "internal_error" ? `${detail} It is ${request_id}.` : detail);
  }
  if (reply.status === 413) {
    const advice = "Send it gzipped, or have the proxy’s limit raised (in nginx, `client_max_body_size`).";
    return new Refusal("too_large", `The file is too large for a proxy in front of the service. ${advice}`);
  }
  const advice = reply.status < 500 ? " If it wants you to sign in, do so in another tab and try again." : "";
  const answer = reply.status < 300 ? "a page of its own" : `status ${reply.status}`;
  return new Refusal("gateway", `A proxy in front of the service answered with ${answer}.${advice}`);
}
