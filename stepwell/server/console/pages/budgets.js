import { path } from "../core/api.js";
import { dollars, exactDollars, parseDollars, plural } from "../core/format.js";
import { useVisit } from "../core/identity.js";
import { about, Problem } from "../core/problem.js";
import { useRead } from "../core/reading.js";
import { address, usePage } from "../core/route.js";
import { html, useState } from "../core/view.js";
import { Delete } from "../forms/delete.js";
import { Dialog } from "../forms/dialog.js";
import { binder, SelectField, TextField } from "../forms/fields.js";
import { listQuery, Pager } from "../parts/lists.js";
import { toast } from "../parts/toasts.js";
import { spelt } from "../parts/values.js";
import { Badge, Button, Empty, Heading, Notice, RunLink, Unread } from "../parts/widgets.js";

const PERIODS = [["", "Never"], ["day", "Every day, at midnight UTC"], ["month", "Every month, on the 1st (UTC)"]];
const WHEN_SPENT = [["block", "End its runs as blocked"], ["wait", "Pause its runs"]];
const SPANS = { day: "today", month: "this month" };
const NEARLY = 0.8;

export function Budgets({ query }) {
  const { can } = useVisit();
  const list = useRead("budgets", listQuery(query));
  const [editing, setEditing] = useState(null);
  usePage("Budgets", Boolean(list.data));
  const refusals = new Map(Object.entries(list.data?.refusals ?? {}));
  const entry = (budget) => html`
    <${Budget} key=${budget.name} budget=${budget} refusal=${refusals.get(budget.name)} onDeleted=${list.refresh}
      onChange=${can("operate") && (() => setEditing({ budget }))} />`;
  return html`
    <${Heading} title="Budgets" lead="Money is reserved before each call, and settled after it.">
      ${can("operate") && html`<${Button} kind="primary" icon="plus" onClick=${() => setEditing({})}>New budget<//>`}
    <//>
    ${list.data ? html`
      ${list.data.items.length ? html`<ul class="grid">${list.data.items.map(entry)}</ul>` : html`
        <div class="card"><${Empty} icon="budgets" title="No budgets yet">A budget caps what all the runs that name it may spend.<//></div>`}
      <${Pager} page=${list.data} />` : html`<${Unread} read=${list} />`}
    ${editing && html`<${Terms} budget=${editing.budget} onSaved=${list.refresh} onClose=${() => setEditing(null)} />`}`;
}

function stateOf({ limit_micros: limit, spent_micros: spent, reserved_micros: reserved, waiting }, refusal) {
  if (waiting) return ["bad", "Pausing runs"];
  if (spent >= limit) return ["bad", "Used up"];
  if (refusal) return ["bad", "Refusing calls"];
  return spent + reserved >= NEARLY * limit ? ["warn", "Running low"] : ["accent"];
}

function Budget({ budget, refusal, onChange, onDeleted }) {
  const { name, limit_micros: limit, spent_micros: spent, reserved_micros: reserved } = budget;
  const width = (micros) => ({ width: `${(100 * micros) / Math.max(limit, spent + reserved, 1)}%` });
  const [tone, state] = stateOf(budget, refusal);
  return html`
    <li class="budget ${tone}" data-key=${name}>
      <div class="line">
        <h2>${spelt(name)}</h2>
        ${state && html`<${Badge} tone=${tone}>${state}<//>`}
        <p class="amount"><strong>${dollars(spent)}</strong> of ${exactDollars(limit)} ${SPANS[budget.period] ?? "in all"}</p>
      </div>
      <div class="meter" role="img" aria-label=${`${dollars(spent)} spent and ${dollars(reserved)} reserved, of ${exactDollars(limit)}`}>
        <span class="spent" style=${width(spent)} /><span class="reserved" style=${width(reserved)} />
      </div>
      <div class="line legend">
        <span><i class="spent" />${dollars(spent)} spent</span>
        <span><i class="reserved" />${dollars(reserved)} reserved</span>
        <span><i />${dollars(Math.max(0, limit - spent - reserved))} left</span>
      </div>
      ${budget.waiting > 0 && html`
        <p class="problem">
          <a href=${address("runs", { status: "waiting" })}>${plural(budget.waiting, "call")} paused</a>, until the limit is raised${
            budget.period && " or the period turns"}.
        </p>`}
      ${refusal && html`
        <p class="problem">
          It blocked <${RunLink} id=${refusal.run_id} />, whose call may cost ${dollars(refusal.ceiling_micros)}: more than is left.
        </p>`}
      <div class="line foot">
        <small>When spent, it ${budget.when_spent === "wait" ? "pauses" : "blocks"} its runs.</small>
        ${onChange && html`<${Button} kind="link" onClick=${onChange}>Change<//>`}
        ${onChange && html`
          <${Delete} route=${path`budgets/${name}`} noun="budget" name=${name} look="link wary" onDone=${onDeleted}
            lead="What it has spent is forgotten, and a run that names it is refused." />`}
      </div>
    </li>`;
}

function Terms({ budget, onSaved, onClose }) {
  const { api } = useVisit();
  const [typed, setTyped] = useState({
    name: budget?.name ?? "",
    limit: budget ? exactDollars(budget.limit_micros).slice(1) : "",
    period: budget?.period ?? "",
    when_spent: budget?.when_spent ?? "block",
  });
  const bind = binder(typed, setTyped);

  async function act() {
    const name = budget?.name ?? typed.name.trim();
    if (!name) throw new Problem("Give it a name.", { field: "name" });
    const route = path`budgets/${name}`;
    const terms = {
      limit_micros: about("limit", () => parseDollars(typed.limit)),
      period: typed.period || null,
      // Null keeps it, so a form that was opened long ago can't end the runs that are paused by now.
      when_spent: typed.when_spent === budget?.when_spent ? null : typed.when_spent,
    };
    if (!budget && (await api.has(route))) throw new Problem("A budget has this name already. Change it in the list.", { field: "name" });
    await api.send("PUT", route, terms);
    toast(`The limit is now ${exactDollars(terms.limit_micros)}.`);
    onSaved();
  }
  return html`
    <${Dialog} title=${budget ? "Change budget" : "New budget"} verb="Save" act=${act} onClose=${onClose}
      lead="It holds at once, across all workers. What a budget has spent stays.">
      <${TextField} ...${bind("name")} label="Name" disabled=${Boolean(budget)} placeholder="tenant:acme" autocapitalize="off" />
      <${TextField} ...${bind("limit")} label="Limit, in US dollars" inputmode="decimal" placeholder="25.00" />
      <${SelectField} ...${bind("period")} label="Starts afresh" options=${PERIODS} />
      <${SelectField} ...${bind("when_spent")} label="When it is spent" options=${WHEN_SPENT} />
      ${budget?.when_spent === "wait" && typed.when_spent === "block" && html`
        <${Notice} tone="bad" title="Every run that it has paused, and still can't pay for, ends as blocked" />`}
    <//>`;
}
