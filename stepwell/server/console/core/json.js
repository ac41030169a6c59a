// JSON without loss. A rounded id would have an approver see, and send back, another number.

import { Problem } from "./problem.js";

/** The number that `source` spells. One that a double can't hold stays as it was written. */
export function exactNumber(source) {
  const value = Number(source);
  if (Number.isFinite(value) && (!Number.isInteger(value) || Number.isSafeInteger(value))) return value;
  if (!JSON.rawJSON) throw new Problem("This browser would round a long number here. Use a newer one.");
  return JSON.rawJSON(source);
}

export const parseJson = (text) =>
  JSON.parse(text, (_, value, context) => (typeof value === "number" ? exactNumber(context?.source ?? value) : value));

/** Read JSON that a person typed. */
export function readJson(text) {
  try {
    return parseJson(text);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    const line = /line (\d+)/.exec(error.message)?.[1];
    throw new Problem(`This is not valid JSON${line ? `, at line ${line}` : ""}. Put names and text in double quotes, `
      + "write numbers with a dot, and leave no comma after the last item.");
  }
}

export const asJson = (value) => JSON.stringify(value, null, 2);

export const isNumber = (value) => typeof value === "number" || Boolean(JSON.isRawJSON?.(value));

export const isRecord = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);

export function looksLikeJson(text) {
  try {
    return typeof JSON.parse(text) === "object" && text !== "null";
  } catch {
    return false;
  }
}
