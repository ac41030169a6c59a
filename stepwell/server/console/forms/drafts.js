// A value as it is being typed, in the shape that its JSON schema gives it.
//
// A draft is a tree. A leaf has the value that it was `given`, and a `text` once that is typed over.
// So a field that is left alone is sent back exactly, whatever a control would have made of it.
// What no control fits is typed as JSON. The server and the worker have the last word.

import { commaAdvice } from "../core/format.js";
import { asJson, exactNumber, isNumber, isRecord, readJson } from "../core/json.js";
import { about, Problem } from "../core/problem.js";

const MOST_DEPTH = 4;
const MOST_ITEMS = 50;

/** Follow references, and take `null` out of a union. */
function resolve(schema, root, depth = 0) {
  if (!isRecord(schema) || depth > MOST_DEPTH) return {};
  const { $ref, anyOf, ...own } = schema;
  const inner = (one) => resolve(one, root, depth + 1);
  if ($ref) return { ...inner(root.$defs?.[$ref.replace("#/$defs/", "")]), ...own };
  const forms = anyOf ?? (Array.isArray(own.type) ? own.type.map((type) => ({ type })) : null);
  if (!forms) return own;
  const others = forms.filter(({ type }) => type !== "null");
  const isNullable = others.length < forms.length;
  // This is how a Decimal is described.
  const isDecimal = others.map(({ type }) => type).join() === "number,string";
  const only = others.length === 1 || isDecimal ? inner(others[0]) : {};
  return { ...only, ...own, type: only.type, isNullable, isDecimal };
}

/** With no schema, a value is taken to be of the type that it has. */
function guessed(given) {
  if (isRecord(given)) return { type: "object", properties: {} };
  return { type: isNumber(given) ? "number" : typeof given };
}

function kindOf(schema, given, isRequired, depth) {
  const isShallow = depth < MOST_DEPTH;
  if (schema.type === "object" && schema.properties && isShallow) {
    return isRecord(given) || (given === undefined && isRequired && !schema.isNullable) ? "object" : "json";
  }
  if (schema.type === "array" && isRecord(schema.items) && isShallow) {
    return given == null || (Array.isArray(given) && given.length <= MOST_ITEMS) ? "list" : "json";
  }
  if (isRecord(given) || Array.isArray(given)) return "json";
  if (schema.enum || "const" in schema || schema.type === "boolean") return "choice";
  return { integer: "number", number: "number", string: "text" }[schema.type] ?? "json";
}

export function draftOf(described, given, { root = described, isRequired = true, depth = 0 } = {}) {
  const schema = described ? resolve(described, root) : guessed(given);
  const kind = kindOf(schema, given, isRequired, depth);
  const below = (one, value, isNeeded) => draftOf(one, value, { root, isRequired: isNeeded, depth: depth + 1 });
  const draft = { kind, schema, given, isRequired };
  if (kind === "object") {
    const [values, properties] = [new Map(Object.entries(given ?? {})), new Map(Object.entries(schema.properties))];
    const names = [...new Set([...properties.keys(), ...values.keys()])];
    draft.fields = names.map((name) => [name, below(properties.get(name), values.get(name), schema.required?.includes(name) ?? false)]);
  } else if (kind === "list") {
    draft.items = (given ?? []).map((item) => below(schema.items, item, true));
    draft.newItem = () => below(schema.items, undefined, true);
  }
  return draft;
}

/** All of a value as JSON, which fits anything. */
export const jsonDraft = (given) => ({ kind: "json", schema: {}, given, isRequired: true });

/** What a leaf's control holds. */
export function textOf({ kind, given, text }) {
  if (text !== undefined) return text;
  if (given === undefined || (given === null && kind !== "json")) return "";
  return typeof given === "string" && (kind === "text" || kind === "number") ? given : asJson(given);
}

export const choicesOf = ({ schema }) => schema.enum ?? ("const" in schema ? [schema.const] : [true, false]);

const BOUNDS = [
  ["minimum", (number, bound) => number >= bound, "at least"],
  ["exclusiveMinimum", (number, bound) => number > bound, "more than"],
  ["maximum", (number, bound) => number <= bound, "at most"],
  ["exclusiveMaximum", (number, bound) => number < bound, "less than"],
];

function readNumber({ schema, given }, typed) {
  const found = /^(-?)0*(\d+|(?=\.))(\.\d+)?$/.exec(typed.trim());
  const isWhole = schema.type === "integer";
  if (!found || (isWhole && found[3])) {
    throw new Problem(isWhole
      ? "Give a whole number, in digits alone."
      : (commaAdvice(typed) ?? "Give a number in digits, with a dot for decimals and no commas."));
  }
  const source = `${found[1]}${found[2] || 0}${found[3] ?? ""}`;
  for (const [name, holds, words] of BOUNDS) {
    if (typeof schema[name] === "number" && !holds(Number(source), schema[name])) {
      throw new Problem(`It must be ${words} ${schema[name]}.`);
    }
  }
  // As text, a decimal keeps all of its digits.
  return schema.isDecimal && !isNumber(given) ? source : exactNumber(source);
}

function readLeaf(draft) {
  const { kind, schema, given, text, isRequired } = draft;
  if (text === undefined && given !== undefined) return given;
  if (kind === "text" ? text : text?.trim()) {
    return kind === "text" ? text : kind === "number" ? readNumber(draft, text) : readJson(text);
  }
  if (schema.isNullable && (isRequired || given !== undefined)) return null;
  if (kind === "text" && typeof given === "string") return "";
  if (isRequired) throw new Problem(kind === "choice" ? "Choose one." : "Fill this in.");
  return undefined;
}

/** The name of a field of a form, from that of the one above it. */
export const placeOf = (place, name) => `${place}/${encodeURIComponent(name)}`;

/** Return a draft's value, or throw a Problem that names the field at fault. */
export function readDraft(draft, place) {
  if (draft.kind === "object") {
    const fields = draft.fields.map(([name, one]) => [name, readDraft(one, placeOf(place, name))]);
    return Object.fromEntries(fields.filter(([, value]) => value !== undefined));
  }
  if (draft.kind === "list") {
    const isLeftAlone = !draft.items.length && (draft.given === null || (draft.given === undefined && !draft.isRequired));
    return isLeftAlone ? draft.given : draft.items.map((one, at) => readDraft(one, placeOf(place, at)));
  }
  return about(place, () => readLeaf(draft));
}

/** As much of a value as there is, to go on with as JSON. What doesn't read stays, as text. */
export function sketchOf(draft) {
  if (draft.kind === "object") return Object.fromEntries(draft.fields.map(([name, one]) => [name, sketchOf(one)]));
  if (draft.kind === "list" && draft.items.length) return draft.items.map(sketchOf);
  try {
    return readDraft(draft, "");
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    return textOf(draft);
  }
}
