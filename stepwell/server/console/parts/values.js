// What users, models and tools wrote. Text is shown as it was written, whatever it looks like.

import { count } from "../core/format.js";
import { asJson, isRecord, looksLikeJson } from "../core/json.js";
import { html } from "../core/view.js";

const FOLD_AT = 1500;
const MOST_FIELDS = 200;
// Characters that show as nothing, or that turn the text around them. Joiners stay, for emoji.
const UNSEEN = /((?:(?![\t\n\r]|\u200c|\u200d)[\p{Cc}\p{Cf}]){1,64})/u;
const MOST_MARKS = 500;

const codes = (unseen) => [...unseen]
  .map((one) => `U+${one.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`).join(" ");

/** Text with its unseen characters spelt out, so that what is approved is what was read. */
export function spelt(text) {
  const parts = text.split(UNSEEN);
  if (parts.length > MOST_MARKS) return parts.map((part, at) => (at % 2 ? `[${codes(part)}]` : part)).join("");
  return parts.map((part, at) => (at % 2 ? html`<span class="unseen">${codes(part)}</span>` : part));
}

/** Text of any length. The rest of a long one is folded away, unless `whole`. */
export function Prose({ text, code = false, whole = false }) {
  const block = (part) => (code ? html`<pre>${spelt(part)}</pre>` : html`<div class="prose">${spelt(part)}</div>`);
  if (whole || text.length < 2 * FOLD_AT) return block(text);
  const rest = text.slice(FOLD_AT);
  return html`
    ${block(text.slice(0, FOLD_AT))}
    <details class="fold"><summary>${count(rest.length)} more characters</summary>${block(rest)}</details>`;
}

/** A message's content. Nothing tells a typed value from text that looks like one, so neither is parsed. */
export const Content = ({ text }) => html`<${Prose} text=${text} code=${looksLikeJson(text)} />`;

/** Any JSON value: an object as a table of its fields, text as it is, the rest as JSON. */
export function Value({ of, whole, before }) {
  const fields = isRecord(of) ? Object.entries(of) : [];
  if (!fields.length || fields.length > MOST_FIELDS) return html`<${Leaf} of=${of} whole=${whole} />`;
  const was = new Map(isRecord(before) ? Object.entries(before) : []);
  const isChanged = (name, one) => was.has(name) && asJson(was.get(name)) !== asJson(one);
  return html`
    <dl class="fields">
      ${fields.map(([name, one]) => html`
        <div>
          <dt>${spelt(name)}</dt>
          <dd>
            <${Leaf} of=${one} whole=${whole} />
            ${isChanged(name, one) && html`<small class="was">was ${gist(was.get(name))}</small>`}
          </dd>
        </div>`)}
    </dl>`;
}

function Leaf({ of, whole }) {
  if (typeof of === "string" && of.trim() !== "") return html`<${Prose} text=${of} whole=${whole} />`;
  const isShortList = Array.isArray(of) && JSON.stringify(of).length < 60;
  return html`<${Prose} text=${isShortList ? JSON.stringify(of) : asJson(of)} whole=${whole} code />`;
}

/** A value on one line, for a list. */
export function gist(value) {
  const brief = (one) => (typeof one === "string" ? one : JSON.stringify(one)).slice(0, 120);
  const fields = isRecord(value) ? Object.entries(value).slice(0, 8) : null;
  return spelt(fields ? fields.map(([name, one]) => `${name}: ${brief(one)}`).join(" · ") : brief(value));
}
