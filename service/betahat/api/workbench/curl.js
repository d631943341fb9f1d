// A request as a command for a POSIX shell. It carries the file, so it outlives the cache and shows no id.

import { formParts } from "./dataset.js";
import { credentials, urlOf } from "./http.js";

export const KEY_VARIABLE = "API_KEY";

// A terminal acts on control characters when they are pasted, and format characters can disguise a command.
const UNSEEN = /((?:(?!\n)[\p{Cc}\p{Cf}])+)/u;

function shellWord(text) {
  const quoted = (piece) => `'${piece.replaceAll("'", "'\\''")}'`;
  const octal = (byte) => `\\${byte.toString(8).padStart(3, "0")}`;
  const printed = (piece) => `"$(printf '${Array.from(new TextEncoder().encode(piece), octal).join("")}')"`;
  return text.split(UNSEEN).map((piece, index) => (index % 2 ? printed(piece) : quoted(piece))).join("");
}

// To curl, `-` is standard input, and `;` and `,` end a file's name unless it is in double quotes.
const fileReference = (name) => (/^\w[\w.-]*$/.test(name) ? name : `"./${name.replace(/["\\]/g, "\\$&")}"`);

export function curlCommand({ source, options }, { path, fields = {}, accept, saveAs }) {
  const lines = [
    source.url && `curl -sS ${shellWord(source.url)} |`,
    `curl -sS ${shellWord(urlOf(path, options))}`,
    credentials.key && `-H "Authorization: Bearer $${KEY_VARIABLE}"`,
    accept && `-H ${shellWord(`Accept: ${accept}`)} -o ${shellWord(saveAs)}`,
    `-F ${shellWord(`data=@${source.url ? "-" : fileReference(source.file.name)}`)}`,
    // Unlike -F, this gives no meaning to a leading @ or <, or to a semicolon.
    ...formParts(fields).map(([name, text]) => `--form-string ${shellWord(`${name}=${text}`)}`),
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}
