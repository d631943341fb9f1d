// A request as code to run elsewhere. It carries the file, so it outlives the cache and shows no id.

import { formParts } from "./dataset.js";
import { credentials, urlOf } from "./http.js";

export const KEY_VARIABLE = "API_KEY";

// A terminal acts on control characters when they are pasted, and format characters can disguise a command.
const UNSEEN = /((?:(?!\n)[\p{Cc}\p{Cf}])+)/u;

function shellWord(text) {
  const quoted = (piece) => `'${piece.replaceAll("'", "'\\''")}'`;
  const octal = (byte) => `\\${byte.toString(8).padStart(3, "0")}`;
  const printed = (piece) => `"$(printf '${Array.from(new TextEncoder().encode(piece), octal).join("")}')"`;
  return text
    .split(UNSEEN)
    .map((piece, index) => (index % 2 ? printed(piece) : quoted(piece)))
    .join("");
}

function pythonText(text) {
  const mark = text.includes('"') ? "'" : '"';
  const code = (character) => `\\U${character.codePointAt(0).toString(16).padStart(8, "0")}`;
  return (
    mark +
    text
      .replaceAll("\\", "\\\\")
      .replaceAll(mark, `\\${mark}`)
      .replace(/[\p{Cc}\p{Cf}]/gu, code) +
    mark
  );
}

// To curl, `-` is standard input, and `;` and `,` end a file's name unless it is in double quotes.
const fileReference = (name) => (/^\w[\w.-]*$/.test(name) ? name : `"./${name.replace(/["\\]/g, "\\$&")}"`);

/** Gives the name under which an answer in that format is saved. */
export const fileNameOf = ({ path }, format) => `${path.split("/").pop()}.${format}`;

// A picture or a page is saved. What the page asks for as a document, a program wants as plain JSON.
function targetOf(options, request) {
  const format = request.format === "document" ? undefined : request.format;
  return { url: urlOf(request.path, { ...options, format }), saveAs: format && fileNameOf(request, format) };
}

/** Writes the request for a POSIX shell. */
export function curlCommand({ source, options }, request) {
  const { url, saveAs } = targetOf(options, request);
  const lines = [
    source.url && `curl -sS ${shellWord(source.url)} |`,
    `curl -sS ${shellWord(url)}`,
    credentials.key && `-H "Authorization: Bearer $${KEY_VARIABLE}"`,
    saveAs && `-o ${shellWord(saveAs)}`,
    `-F ${shellWord(`data=@${source.url ? "-" : fileReference(source.file.name)}`)}`,
    ...Object.entries(request.files ?? {}).map(
      ([name, file]) => `-F ${shellWord(`${name}=@${fileReference(file.name)}`)}`,
    ),
    // Unlike -F, this gives no meaning to a leading @ or <, or to a semicolon.
    ...formParts(request.fields ?? {}).map(([name, text]) => `--form-string ${shellWord(`${name}=${text}`)}`),
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}

/** Writes the request as a Python program, which needs httpx. */
export function pythonProgram({ source, options }, request) {
  const { url, saveAs } = targetOf(options, request);
  const bytesOf = (file) => `Path(${pythonText(file.name)}).read_bytes()`;
  const files = [
    `"data": ${source.url ? `httpx.get(${pythonText(source.url)}).content` : bytesOf(source.file)}`,
    ...Object.entries(request.files ?? {}).map(([name, file]) => `"${name}": ${bytesOf(file)}`),
  ];
  const parts = formParts(request.fields ?? {}).map(([name, text]) => `        "${name}": ${pythonText(text)},`);
  const lines = [
    credentials.key && "import os",
    (saveAs || request.files || !source.url) && "from pathlib import Path\n",
    "import httpx\n",
    "answer = httpx.post(",
    `    ${pythonText(url)},`,
    credentials.key && `    headers={"Authorization": "Bearer " + os.environ["${KEY_VARIABLE}"]},`,
    `    files={${files.join(", ")}},`,
    parts.length > 0 && ["    data={", ...parts, "    },"].join("\n"),
    "    timeout=None,\n)",
    "if answer.is_error:\n    raise SystemExit(answer.text)",
    saveAs ? `Path(${pythonText(saveAs)}).write_bytes(answer.content)` : "print(answer.text)",
  ];
  return lines.filter(Boolean).join("\n");
}
