// Tables, filters and pages of a list. Filters and pages are links: the address holds them.

import { count, words } from "../core/format.js";
import { useVisit } from "../core/identity.js";
import { address, go, route } from "../core/route.js";
import { html, useEffect, useRef, useState } from "../core/view.js";
import { Select } from "../forms/fields.js";
import { Icon } from "./icons.js";

const PAGE_SIZE = 50;
const TYPING_MS = 350;

/** The address of this list under other filters, from its first page. */
export function filtered(changes) {
  const { section, query } = route.value;
  return address(section, { ...query, cursor: null, trail: null, ...changes });
}

/** What to ask the API for: the page in the address, under the filters that are named. */
export const listQuery = (query, ...filters) =>
  ({ ...Object.fromEntries(filters.map((name) => [name, query[name]])), cursor: query.cursor, limit: PAGE_SIZE });

export const Filters = ({ children }) => html`<div class="filters" role="search">${children}</div>`;

/** `options` are [value, label]. The first is no filter. */
export const ChoiceFilter = ({ name, label, options }) => html`
  <${Select} aria-label=${label} options=${options} value=${route.value.query[name] ?? ""}
    onValue=${(value) => go(filtered({ [name]: value }))} />`;

export function AgentFilter() {
  const names = new Set([...useVisit().agents.map(({ name }) => name), route.value.query.agent].filter(Boolean));
  const options = [["", "All agents"], ...[...names].map((name) => [name, name])];
  return html`<${ChoiceFilter} name="agent" label="Agent" options=${options} />`;
}

/** A token that is tied to a tenant has nothing to choose. */
export const TenantFilter = () => !useVisit().me.tenant && html`<${TextFilter} name="tenant" label="Tenant" />`;

/** `counts` are [status, number], and `all` is their whole. A number that is 0 or null is not shown. */
export const StatusTabs = ({ counts, all, chosen, linkTo }) => html`
  <nav class="tabs" aria-label="Status">
    ${[[undefined, all], ...counts].map(([status, number]) => html`
      <a href=${linkTo(status)} aria-current=${status === chosen ? "true" : undefined}>
        ${words(status ?? "all")}${number > 0 && html`<span>${count(number)}</span>`}
      </a>`)}
  </nav>`;

/** It applies once the typing pauses. */
export function TextFilter({ name, label }) {
  const applied = route.value.query[name] ?? "";
  const [typed, setTyped] = useState(applied);
  const timer = useRef();
  useEffect(() => setTyped((text) => (text.trim() === applied ? text : applied)), [applied]);
  useEffect(() => () => clearTimeout(timer.current), []);
  function onInput({ target: { value } }) {
    setTyped(value);
    clearTimeout(timer.current);
    timer.current = setTimeout(() => go(filtered({ [name]: value.trim() }), { replace: true }), TYPING_MS);
  }
  return html`
    <input type="search" name=${name} aria-label=${label} placeholder=${label} maxlength="200" autocomplete="off"
      autocapitalize="off" value=${typed} onInput=${onInput} />`;
}

/** The day, as 2027-01-31, that is so many days later. It is undefined for what is no day. */
export function dayAfter(day, days = 1) {
  const moment = /^[1-9]\d{3}-\d\d-\d\d$/.test(day) && new Date(Date.parse(day) + days * 86_400_000);
  return moment && moment.getUTCFullYear() <= 9999 ? moment.toISOString().slice(0, 10) : undefined;
}

const startOf = (day) => day && new Date(`${day}T00:00`).toISOString();

/** What to ask the API for the days `from` and `to`. They are local, as the times that lists show are. */
export const daysQuery = ({ from, to }) => ({ since: startOf(dayAfter(from, 0)), until: startOf(dayAfter(to)) });

/** It is left alone while it is typed in: a half-typed year is a day too, and a redraw would reset it. */
export function DayFilter({ name, label, otherwise = "" }) {
  const applied = dayAfter(route.value.query[name], 0) ?? otherwise;
  const input = useRef();
  const show = () => {
    if (input.current.value !== applied) input.current.value = applied;
  };
  useEffect(show, [applied]);
  function onChange({ target: { value, validity } }) {
    if (dayAfter(value, 0) || !(value || validity.badInput)) go(filtered({ [name]: value }), { replace: true });
  }
  return html`<label class="day">${label}<input ref=${input} type="date" name=${name} max="9999-12-30" onChange=${onChange} onBlur=${show} /></label>`;
}

/** `columns` are [title, class, cell of a row]. A row with a `link` opens it when clicked. */
export function Table({ columns, rows, keyOf, link }) {
  const open = (row) => (event) => {
    if (link && !event.target.closest("a") && getSelection().isCollapsed) go(link(row));
  };
  return html`
    <table class=${link && "linked"}>
      <thead><tr>${columns.map(([title, kind]) => html`<th class=${kind}>${title}</th>`)}</tr></thead>
      <tbody>
        ${rows.map((row) => html`
          <tr key=${keyOf(row)} onClick=${open(row)}>
            ${columns.map(([, kind, cell]) => html`<td class=${kind}>${cell(row)}</td>`)}
          </tr>`)}
      </tbody>
    </table>`;
}

/** Where the API gives no `previous`, the address keeps the trail of cursors that led to a page. */
function neighbours(page, { cursor, trail = "" }) {
  if ("previous" in page) {
    return { back: page.previous && { cursor: page.previous }, on: page.next && { cursor: page.next } };
  }
  const behind = new URLSearchParams(trail).getAll("c");
  const joined = (cursors) => String(new URLSearchParams(cursors.map((one) => ["c", one])));
  return {
    back: cursor && { cursor: behind.at(-1), trail: joined(behind.slice(0, -1)) },
    on: page.next && { cursor: page.next, trail: joined(cursor ? [...behind, cursor] : []) },
  };
}

/** Links to the pages before and after. A last page that has emptied gives way to the one before. */
export function Pager({ page }) {
  const { section, id, query } = route.value;
  const { back, on } = neighbours(page, query);
  const moved = query.cursor && (!back ? { cursor: null } : !page.items.length && !on && back);
  useEffect(() => {
    if (moved) go(address(id ? `${section}/${id}` : section, { ...query, ...moved }), { replace: true });
  }, [page]);
  return (back || on) && html`
    <nav class="pager" aria-label="Pages">
      ${back && html`<a class="button" href=${filtered(back)}><${Icon} name="back" />Previous page</a>`}
      ${on && html`<a class="button" href=${filtered(on)}>Next page<${Icon} name="forward" /></a>`}
    </nav>`;
}
