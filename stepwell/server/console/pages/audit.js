// The audit log. An entry opens to show its whole input and details.

import { exactDollars, words } from "../core/format.js";
import { useRead } from "../core/reading.js";
import { address, usePage } from "../core/route.js";
import { html, useState } from "../core/view.js";
import { Icon } from "../parts/icons.js";
import { labelsOf } from "../parts/labels.js";
import { ChoiceFilter, DayFilter, daysQuery, Filters, filtered, listQuery, Pager, TenantFilter, TextFilter } from "../parts/lists.js";
import { gist, spelt, Value } from "../parts/values.js";
import { Badge, Empty, Facts, Heading, RunLink, Unread } from "../parts/widgets.js";

const FILTERS = ["action", "actor", "tool", "user_id", "tenant", "run_id", "subject"];
const EVERY_MS = 5000;

// By action: what it is called, and its tone.
const ACTIONS = {
  "decision.approve": ["Approved", "good"],
  "decision.reject": ["Rejected", "bad"],
  "decision.vote": ["Voted for", "good"],
  "decision.answer": ["Answered", "good"],
  "decision.result": ["Gave a result", "doubt"],
  "decision.retry": ["Retried", "doubt"],
  "decision.end": ["Left in doubt", "doubt"],
  "decision.expire": ["Expired"],
  "decision.withdraw": ["Withdrawn"],
  "run.cancel": ["Cancelled run", "warn"],
  "run.resume": ["Resumed run", "busy"],
  "budget.set": ["Set budget"],
  "budget.delete": ["Deleted budget", "warn"],
  "schedule.set": ["Set schedule"],
  "schedule.pause": ["Paused schedule"],
  "schedule.resume": ["Resumed schedule"],
  "schedule.delete": ["Deleted schedule", "warn"],
  "tenant.set": ["Set tenant"],
  "tenant.delete": ["Deleted tenant", "warn"],
  "tenant.erase": ["Erased a tenant", "bad"],
  "user.erase": ["Erased a user", "bad"],
};

const CHOICES = [
  ["", "All actions"],
  ...["decision", "budget", "schedule", "tenant"].map((kind) => [kind, `Any ${kind === "decision" ? kind : `${kind} change`}`]),
  ...Object.entries(ACTIONS).map(([action, [label]]) => [action, label]),
];

const exactly = (at) => new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

const inWords = (details) => Object.fromEntries(Object.entries(details).map(([name, one]) =>
  (name.endsWith("_micros") ? [words(name.slice(0, -7)), exactDollars(one)] : [words(name), one])));

const narrowTo = (name, value) => value && html`<a href=${filtered({ [name]: value })}>${spelt(value)}</a>`;

function Whole({ entry }) {
  const isDecision = entry.action.startsWith("decision.");
  const pairs = [
    ["Actor", narrowTo("actor", entry.actor)],
    ["Run", entry.run_id && html`<${RunLink} id=${entry.run_id} />`],
    ["Agent", entry.agent],
    ["User", narrowTo("user_id", entry.user_id)],
    labelsOf(entry)[0],
    [isDecision ? "Request" : "Name", narrowTo("subject", entry.subject)],
    ["Entry", html`<code>${entry.id}</code>`],
  ];
  return html`
    <div class="whole">
      <${Facts} pairs=${pairs} />
      ${entry.is_erased && html`<p class="dim">Its user or tenant was erased. Only the fact of it is kept.</p>`}
      ${entry.input !== null && html`<section><h2>Input</h2><${Value} of=${entry.input} whole /></section>`}
      ${Object.keys(entry.details).length > 0 && html`<section><h2>Details</h2><${Value} of=${inWords(entry.details)} whole /></section>`}
    </div>`;
}

function Entry({ entry }) {
  const [isOpen, setOpen] = useState(false);
  const [label, tone = "plain"] = ACTIONS[entry.action] ?? [entry.action];
  const about = entry.tool ?? entry.subject ?? entry.agent;
  return html`
    <li>
      <details onToggle=${({ target }) => setOpen(target.open)}>
        <summary>
          <time datetime=${entry.at} title=${entry.at}>${exactly(entry.at)}</time>
          <span class="actor">${entry.actor ? spelt(entry.actor) : html`<span class="dim">Erased</span>`}</span>
          <span><${Badge} tone=${tone}>${label}<//></span>
          <span class="about">
            ${about && html`<strong>${spelt(about)}</strong>`}
            <span class="dim">${entry.is_erased ? "Details erased" : gist(entry.input ?? inWords(entry.details))}</span>
          </span>
          <${Icon} name="forward" />
        </summary>
        ${isOpen && html`<${Whole} entry=${entry} />`}
      </details>
    </li>`;
}

function Entries({ page, isFiltered }) {
  if (page.items.length) return html`<ul>${page.items.map((entry) => html`<${Entry} key=${entry.id} entry=${entry} />`)}</ul>`;
  return isFiltered
    ? html`<${Empty} icon="audit" title="No entry matches"><a href=${address("audit")}>Show the whole log</a><//>`
    : html`<${Empty} icon="audit" title="Nothing is recorded yet">Decisions, cancels, resumes, erasures and changes will be listed here.<//>`;
}

export function Audit({ query }) {
  // Only the first page gains entries.
  const list = useRead("audit", { ...listQuery(query, ...FILTERS), ...daysQuery(query) }, { every: () => (query.cursor ? null : EVERY_MS) });
  usePage("Audit", Boolean(list.data));
  const heading = html`<${Heading} title="Audit" lead="Who decided, cancelled, resumed, erased or changed what, newest first." />`;
  if (list.problem?.status === 501) {
    return html`${heading}<div class="card"><${Empty} icon="audit" title="The audit log is not set up">${list.problem.message}<//></div>`;
  }
  return html`
    ${heading}
    <${Filters}>
      <${ChoiceFilter} name="action" label="Action" options=${CHOICES} />
      <${TextFilter} name="actor" label="Actor" /><${TextFilter} name="tool" label="Tool" />
      <${TextFilter} name="user_id" label="User" /><${TenantFilter} />
      <${TextFilter} name="subject" label="Subject" /><${TextFilter} name="run_id" label="Run id" />
      <${DayFilter} name="from" label="From" /><${DayFilter} name="to" label="To" />
    <//>
    ${list.data ? html`
      <div class="card audit"><${Entries} page=${list.data} isFiltered=${[...FILTERS, "from", "to"].some((name) => query[name])} /></div>
      <${Pager} page=${list.data} />` : html`<${Unread} read=${list} />`}`;
}
