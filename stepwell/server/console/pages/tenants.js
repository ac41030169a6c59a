import { path } from "../core/api.js";
import { count, dollars, duration, exactDollars, parseNames } from "../core/format.js";
import { useVisit } from "../core/identity.js";
import { expected, Problem } from "../core/problem.js";
import { useRead } from "../core/reading.js";
import { address, usePage } from "../core/route.js";
import { html, useState } from "../core/view.js";
import { Delete } from "../forms/delete.js";
import { Dialog } from "../forms/dialog.js";
import { binder, TextField } from "../forms/fields.js";
import { Filters, listQuery, Pager, Table, TenantFilter } from "../parts/lists.js";
import { toast } from "../parts/toasts.js";
import { spelt } from "../parts/values.js";
import { Button, Empty, Heading, Unread } from "../parts/widgets.js";

/** A phone shows no headings, so each figure carries its own word there. */
const figure = (word, value) => html`<span class="word">${word} </span>${value}`;

function runs(tenant, status, most) {
  const isFull = most !== null && tenant[status] >= most;
  return figure(status, html`
    <a class=${isFull && "full"} href=${address("runs", { tenant: tenant.name, status })}>${count(tenant[status])}</a>${
      most !== null && html`<small> of ${count(most)}</small>`}`);
}

const Name = ({ name, budgets }) => html`
  <a href=${address("runs", { tenant: name })}>${spelt(name)}</a>
  ${budgets.length > 0 && html`<small class="awaited">Spends from ${spelt(budgets.join(", "))}</small>`}`;

const COLUMNS = [
  ["Tenant", "main clip", (tenant) => html`<${Name} ...${tenant} />`],
  ["Weight", "number", (tenant) => figure("weight", tenant.weight)],
  ["Queued", "number", (tenant) => runs(tenant, "queued", tenant.max_queued)],
  ["Running", "number", (tenant) => runs(tenant, "running", tenant.max_running)],
  ["Waiting", "number", (tenant) => runs(tenant, "waiting", null)],
  ["Oldest wait", "number", (tenant) => figure("oldest wait", tenant.queued ? duration(tenant.oldest_wait * 1000) : "–")],
  ["Spent", "number", ({ cost_micros: cost }) => figure("spent", html`<span title=${exactDollars(cost)}>${dollars(cost)}</span>`)],
];

export function Tenants({ query }) {
  const { can, me } = useVisit();
  const read = useRead(query.tenant ? path`tenants/${query.tenant}` : "tenants", query.tenant ? {} : listQuery(query));
  const page = read.data && (query.tenant ? { items: [read.data] } : read.data);
  const [editing, setEditing] = useState(null);
  usePage("Tenants", Boolean(page));
  const changes = ["", "number changes", (tenant) => html`
    <${Button} kind="link" onClick=${() => setEditing({ tenant })}>Change<//>
    ${tenant.has_entry && html`
      <${Delete} route=${path`tenants/${tenant.name}`} noun="entry" name=${tenant.name} look="link wary" onDone=${read.refresh}
        lead="Its weight is 1 again, and its limits and budgets no longer hold. Its runs go on, and it may submit more." />`}`];
  return html`
    <${Heading} title=${me.tenant ? "Tenant" : "Tenants"} lead="Delegates count as runs. Spending is that of the runs that are still kept.">
      ${can("operate") && html`<${Button} kind="primary" icon="plus" onClick=${() => setEditing({})}>New entry<//>`}
    <//>
    ${!me.tenant && html`<${Filters}><${TenantFilter} /><//>`}
    ${page ? html`
      <div class="card rows tenants">
        ${page.items.length
          ? html`<${Table} columns=${can("operate") ? [...COLUMNS, changes] : COLUMNS} rows=${page.items} keyOf=${({ name }) => name} />`
          : html`<${Empty} icon="tenants" title="No tenants yet">A run that is submitted with a tenant makes one.<//>`}
      </div>
      <${Pager} page=${page} />` : html`<${Unread} read=${read} />`}
    ${editing && html`<${Entry} tenant=${editing.tenant} onSaved=${read.refresh} onClose=${() => setEditing(null)} />`}`;
}

const valuesOf = ({ name = "", weight = 1, max_running, max_queued, budgets = [] } = {}) =>
  ({ name, weight: String(weight), max_running: String(max_running ?? ""), max_queued: String(max_queued ?? ""), budgets: budgets.join(", ") });

function readMost(text, field) {
  if (text && !/^[1-9]\d{0,8}$/.test(text)) throw new Problem("Give a whole number from 1, or leave it empty.", { field });
  return text ? Number(text) : null;
}

const READERS = {
  weight(text, field) {
    if (/^(\d+\.?\d*|\.\d+)$/.test(text) && Number(text) >= 0.001 && Number(text) <= 1000) return Number(text);
    throw new Problem("Give a number from 0.001 to 1000, such as 2 or 0.5.", { field });
  },
  max_running: readMost,
  max_queued: readMost,
  budgets: parseNames,
};

function Entry({ tenant, onSaved, onClose }) {
  const { api } = useVisit();
  const [typed, setTyped] = useState(valuesOf(tenant));
  const bind = binder(typed, setTyped);

  async function act() {
    const name = tenant?.name ?? typed.name.trim();
    if (!name) throw new Problem("Give it a name.", { field: "name" });
    const [route, before] = [path`tenants/${name}`, valuesOf(tenant)];
    const changed = Object.keys(READERS).filter((field) => typed[field] !== before[field]);
    const given = changed.map((field) => [field, READERS[field](typed[field].trim(), field)]);
    const now = await api.get(route).catch((error) => (expected(error).status === 404 ? {} : Promise.reject(error)));
    if (!tenant && now.has_entry) throw new Problem("This tenant has an entry already. Change it in the list.", { field: "name" });
    // Setting replaces all of an entry, so what was left alone goes back as it is now.
    await api.send("PUT", route, Object.fromEntries([...Object.keys(READERS).map((field) => [field, now[field]]), ...given]));
    toast("The entry is set.");
    onSaved();
  }
  return html`
    <${Dialog} title=${tenant ? "Change entry" : "New entry"} verb="Save" act=${act} onClose=${onClose}
      lead="It holds at once, also for the runs that are queued or under way.">
      <${TextField} ...${bind("name")} label="Name" disabled=${Boolean(tenant)} autocapitalize="off" />
      <${TextField} ...${bind("weight")} label="Weight" inputmode="decimal" hint="Its share of the workers, while others have work waiting too." />
      <div class="columns">
        <${TextField} ...${bind("max_running")} label="Most running" inputmode="numeric" placeholder="No limit" />
        <${TextField} ...${bind("max_queued")} label="Most queued" inputmode="numeric" placeholder="No limit" />
      </div>
      <${TextField} ...${bind("budgets")} label="Budgets" placeholder="one, another" autocapitalize="off" hint="All of its runs spend from each." />
    <//>`;
}
