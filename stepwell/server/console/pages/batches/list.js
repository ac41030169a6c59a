import { count, dollars, words } from "../../core/format.js";
import { useRead } from "../../core/reading.js";
import { usePage } from "../../core/route.js";
import { html } from "../../core/view.js";
import { useTenantColumn } from "../../parts/labels.js";
import { Filters, listQuery, Pager, Table, TenantFilter } from "../../parts/lists.js";
import { spelt } from "../../parts/values.js";
import { batchAddress, Empty, Heading, toneOf, Unread, When } from "../../parts/widgets.js";

const present = (batch) => Object.entries(batch.counts).filter(([, number]) => number > 0);

const inWords = (batch) => present(batch).map(([status, number]) => `${count(number)} ${words(status).toLowerCase()}`).join(", ");

export const Shares = ({ batch }) => html`
  <div class="meter shares" role="img" aria-label=${inWords(batch)}>
    ${present(batch).map(([status, number]) => html`<span class="${toneOf(status)} ${status}" style=${{ flexGrow: number }} />`)}
  </div>`;

const linkTo = ({ name, tenant }) => batchAddress(name, tenant);

const COLUMNS = [
  ["Batch", "main clip", (batch) => html`<a href=${linkTo(batch)}>${spelt(batch.name)}</a>`],
  ["Runs", "progress", (batch) => html`<${Shares} batch=${batch} /><small>${inWords(batch)}</small>`],
  ["Ended", "status number", ({ ended, total }) => `${count(ended)} of ${count(total)}`],
  ["Cost", "cost number", (batch) => dollars(batch.cost_micros)],
  ["Submitted", "when number dim", (batch) => html`<${When} at=${batch.created_at} />`],
];

export function Batches({ query }) {
  const list = useRead("batches", listQuery(query, "tenant"));
  const columns = useTenantColumn(COLUMNS, list.data?.items);
  usePage("Batches", Boolean(list.data));
  return html`
    <${Heading} title="Batches" lead="Runs that were submitted under one name, newest first." />
    <${Filters}><${TenantFilter} /><//>
    ${list.data ? html`
      <div class="card rows">
        ${list.data.items.length
          ? html`<${Table} columns=${columns} rows=${list.data.items} keyOf=${linkTo} link=${linkTo} />`
          : html`<${Empty} icon="batches" title=${query.tenant ? "No batch matches" : "No batches yet"}>Submit one with <code>stepwell submit --file</code>.<//>`}
      </div>
      <${Pager} page=${list.data} />` : html`<${Unread} read=${list} />`}`;
}
