// What users, models and tools wrote.

import { parseJson } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";

const FOLD_AT = 1500;
const MOST_FIELDS = 200;
// Characters that show as nothing, or that turn the text around them. Joiners stay, for emoji.
const UNSEEN = /((?:(?![\t\n\r\u200c\u200d])[\p{Cc}\p{Cf}]){1,64})/u;
const MOST_MARKS = 500;

export const asJson = (value) => JSON.stringify(value, null, 2);

export const isRecord = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value);

const codes = (unseen) => [...unseen]
  .map((one) => `U+${one.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`).join(" ");

/** Text with its unseen characters spelt out, so that what is approved is what was read. */
export function spelt(text) {
  const parts = text.split(UNSEEN);
  if (parts.length > MOST_MARKS) return parts.map((part, at) => (at % 2 ? `[${codes(part)}]` : part)).join("");
  return parts.map((part, at) => (at % 2 ? h("span.unseen", codes(part)) : part));
}

/** Text of any length. The rest of a long one is folded away, unless `whole`. */
export function prose(text, { code = false, whole = false } = {}) {
  const block = (part) => h(code ? "pre" : "div.prose", spelt(part));
  if (whole || text.length < 2 * FOLD_AT) return block(text);
  const rest = text.slice(FOLD_AT);
  return [
    block(text.slice(0, FOLD_AT)),
    h("details.fold", h("summary", `${count(rest.length)} more characters`), block(rest)),
  ];
}

/** Any JSON value: an object as a table of its fields, text as it is, the rest as JSON. */
export function value(given, options) {
  const leaf = (one) => typeof one === "string" && one.trim() !== ""
    ? prose(one, options)
    : prose(isShortList(one) ? JSON.stringify(one) : asJson(one), { ...options, code: true });
  const fields = isRecord(given) ? Object.entries(given) : [];
  if (!fields.length || fields.length > MOST_FIELDS) return leaf(given);
  return h("dl.fields", fields.map(([name, one]) => h("div", h("dt", spelt(name)), h("dd", leaf(one)))));
}

const isShortList = (one) => Array.isArray(one) && JSON.stringify(one).length < 60;

/** A message's content, which holds a typed value as JSON. */
export function content(text) {
  try {
    return /^[{[]/.test(text) ? value(parseJson(text)) : prose(text);
  } catch {
    return prose(text);
  }
}

/** An input on one line, for a list. */
export function gist(input) {
  const brief = (one) => (typeof one === "string" ? one : JSON.stringify(one)).slice(0, 120);
  const fields = isRecord(input) ? Object.entries(input).slice(0, 8) : null;
  return spelt(fields ? fields.map(([name, one]) => `${name}: ${brief(one)}`).join(" · ") : brief(input));
}
