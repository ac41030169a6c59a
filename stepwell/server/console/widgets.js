// The parts that pages share.

import { path, withQuery } from "./api.js";
import { h } from "./dom.js";
import { relative, shortId, words } from "./format.js";
import { icon } from "./icons.js";

const TONES = {
  good: ["succeeded", "ok", "approve", "result", "retry"],
  busy: ["running", "retrying"],
  warn: ["waiting", "write", "host"],
  bad: ["failed", "blocked", "error", "reject", "rejected"],
  doubt: ["outcome_unknown", "in_doubt", "end"],
};

export const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "plain";

export const badge = (status, label = words(status)) =>
  h(`span.badge.${toneOf(status)}`, { "data-status": status }, label);

export const when = (moment) =>
  h("time", { datetime: moment, title: new Date(moment).toLocaleString() }, relative(moment));

export const runLink = (id, label = h("code", shortId(id))) => h("a", { href: path`#/runs/${id}` }, label);

export const button = (label, onclick, kind = "plain", symbol = null) =>
  h(`button.button.${kind}`, { type: "button", onclick }, symbol && icon(symbol), label);

export const heading = (title, subtitle, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p", subtitle)), h("div.actions", actions));

export const card = (title, body, aside) =>
  h("section.card", { "data-key": title, "aria-label": title }, h("header", h("h2", title), aside), body);

export const empty = (symbol, title, ...advice) =>
  h("div.empty", h("span.emblem", icon(symbol)), h("h2", title), h("p", advice));

export const notice = (tone, title, body, action) =>
  h(`div.notice.${tone}`, icon(tone === "warn" ? "wait" : "alert"), h("div", h("strong", title), body), action);

/** A row of labelled values. A pair with no value is left out. */
export const facts = (pairs, kind = "facts") =>
  h(`dl.${kind}`, pairs.filter(([, one]) => one).map(([name, one]) => h("div", h("dt", name), h("dd", one))));

/** `columns` are [title, class, cell of a row]. A row with a `link` opens it when clicked. */
export function table(columns, rows, { key, link } = {}) {
  const open = (row) => link && ((event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) location.hash = link(row);
  });
  return h(link ? "table.linked" : "table",
    h("thead", h("tr", columns.map(([title, kind]) => h("th", { class: kind }, title)))),
    h("tbody", rows.map((row) => h("tr", { "data-key": key?.(row), onclick: open(row) },
      columns.map(([, kind, cell]) => h("td", { class: kind }, cell(row)))))));
}

export const select = (attributes, options, chosen) => h("select", attributes,
  options.map(([value, label]) => h("option", { value, selected: value === chosen, "data-key": `=${value}` }, label)));

export const address = (route, query) => `#/${withQuery(route, query)}`;

export const sessionLink = ({ agent, session_id: id, user_id }) =>
  id && h("a", { href: address("session", { agent, id, user_id }) }, "Whole session");

export function agentFilter(route, query, agents) {
  const names = [...new Set([...agents.map((agent) => agent.name), query.agent].filter(Boolean))];
  const onchange = ({ target }) => {
    location.hash = address(route, { ...query, agent: target.value, cursor: null });
  };
  const options = [["", "All agents"], ...names.map((name) => [name, name])];
  return select({ "aria-label": "Agent", "data-key": `agent=${query.agent}`, onchange }, options, query.agent);
}

export const pager = (route, query, next) => (query.cursor || next) && h("nav.pager", { "aria-label": "Pages" },
  query.cursor && h("a.button", { href: address(route, { ...query, cursor: null }) }, icon("back"), "First page"),
  next && h("a.button", { href: address(route, { ...query, cursor: next }) }, "Next page", icon("forward")));

export function toast(message) {
  const note = h("div.toast", message);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), 5000);
}
