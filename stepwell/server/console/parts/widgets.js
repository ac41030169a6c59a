// The small parts that pages share.

import { path } from "../core/api.js";
import { relative, shortId, words } from "../core/format.js";
import { address } from "../core/route.js";
import { html } from "../core/view.js";
import { Icon } from "./icons.js";

const TONES = {
  good: ["succeeded", "ok", "done"],
  busy: ["running", "retrying"],
  warn: ["waiting", "write", "host"],
  bad: ["failed", "blocked", "error", "rejected"],
  doubt: ["outcome_unknown", "in_doubt"],
};

export const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "plain";

export const Badge = ({ status, tone = toneOf(status), children }) =>
  html`<span class="badge ${tone}">${children ?? words(status)}</span>`;

export const When = ({ at }) => html`<time datetime=${at} title=${new Date(at).toLocaleString()}>${relative(at)}</time>`;

export const runAddress = (id) => path`#/runs/${id}`;

export const batchAddress = (name, tenant) => address("batch", { name, tenant });

export const RunLink = ({ id, children }) =>
  html`<a href=${runAddress(id)}>${children ?? html`<code>${shortId(id)}</code>`}</a>`;

export const SessionLink = ({ run: { agent, session_id: id, user_id, tenant } }) =>
  id && html`<a href=${address("session", { agent, id, user_id, tenant })}>Whole session</a>`;

export const BackLink = ({ href, children }) => html`<a class="back" href=${href}><${Icon} name="back" />${children}</a>`;

export const Button = ({ kind = "plain", icon, children, ...rest }) =>
  html`<button type="button" class="button ${kind}" ...${rest}>${icon && html`<${Icon} name=${icon} />`}${children}</button>`;

/** The children are the page's actions. */
export const Heading = ({ title, lead, badge, back, children }) => html`
  <header class="heading">
    <div>${back}<div class="title"><h1>${title}</h1>${badge}</div>${lead && html`<p>${lead}</p>`}</div>
    <div class="actions">${children}</div>
  </header>`;

export const Card = ({ title, aside, children }) => html`
  <section class="card" aria-label=${title}><header><h2>${title}</h2>${aside}</header>${children}</section>`;

export const Empty = ({ icon, title, children }) => html`
  <div class="empty"><span class="emblem"><${Icon} name=${icon} /></span><h2>${title}</h2><p>${children}</p></div>`;

export const Notice = ({ tone, icon, title, action, children }) => html`
  <div class="notice ${tone}">
    <${Icon} name=${icon ?? (["warn", "busy"].includes(tone) ? "wait" : "alert")} />
    <div><strong>${title}</strong>${children}</div>
    ${action}
  </div>`;

/** A row of labelled values. A pair with no value is left out. */
export const Facts = ({ pairs, kind = "facts" }) => html`
  <dl class=${kind}>
    ${pairs.filter(([, one]) => one).map(([name, one]) => html`<div key=${name}><dt>${name}</dt><dd>${one}</dd></div>`)}
  </dl>`;

/** Large numbers side by side. Each row is [name, number, note]. */
export function Figures({ rows }) {
  const pairs = rows.map(([name, number, note]) => [name, html`<strong>${number}</strong><small>${note}</small>`]);
  return html`<${Facts} kind="figures" pairs=${pairs} />`;
}

/** What stands in for a `useRead` that has no data: it is on its way, or can't be had. */
export function Unread({ read: { problem } }) {
  if (!problem) return html`<div class="card loading" role="progressbar" aria-label="Loading"><i /><i /><i /></div>`;
  return html`
    <div class="card" role="alert">
      <${Empty} icon="alert" title=${problem.status === 404 ? "Not found" : "This can't be shown"}>
        ${problem.message}${!problem.isLasting && " Trying again."}
      <//>
    </div>`;
}
