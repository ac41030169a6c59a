import { count } from "../../core/format.js";
import { useVisit } from "../../core/identity.js";
import { useRead } from "../../core/reading.js";
import { address, usePage } from "../../core/route.js";
import { html } from "../../core/view.js";
import { useTenantColumn } from "../../parts/labels.js";
import { AgentFilter, Filters, listQuery, Pager, Table, TenantFilter, TextFilter } from "../../parts/lists.js";
import { spelt } from "../../parts/values.js";
import { Empty, Heading, Unread, When } from "../../parts/widgets.js";

const linkTo = ({ agent, id, user_id, tenant }) => address("session", { agent, id, user_id, tenant });

const COLUMNS = [
  ["Session", "main clip", (session) => html`<a href=${linkTo(session)}>${spelt(session.id)}</a>`],
  ["Agent", "status", (session) => session.agent],
  ["Owner", "user clip", ({ user_id: owner }) => (owner ? spelt(owner) : html`<span class="dim">Shared</span>`)],
  ["Messages", "extra number", (session) => count(session.message_count)],
  ["Last turn", "when number dim", (session) => html`<${When} at=${session.updated_at} />`],
];

export function Sessions({ query }) {
  const { agents, me } = useVisit();
  const tenants = useRead(!me.tenant && "tenants", { limit: 1 }, { every: () => null });
  const scope = agents.find(({ name }) => name === query.agent)?.session_scope;
  // One owner's sessions have an index, which also has those that no recent turn has touched.
  // It is of one tenant, or of none.
  const isOfOneTenant = me.tenant || query.tenant || tenants.data?.items.length === 0;
  const isIndexed = isOfOneTenant && scope === (query.user_id ? "user" : "project");
  const list = useRead(isIndexed ? "sessions" : "recent-sessions", listQuery(query, "agent", "user_id", "tenant"));
  const columns = useTenantColumn(COLUMNS, list.data?.items);
  usePage("Sessions", Boolean(list.data));
  const nothing = query.agent || query.user_id || query.tenant
    ? html`<${Empty} icon="sessions" title=${list.data?.next ? "No match on this page" : "No session matches"}>
        <a href=${address("sessions")}>Show all sessions</a>
      <//>`
    : html`<${Empty} icon="sessions" title="No sessions yet">A run with a session id starts one. Those in DynamoDB are not listed.<//>`;
  return html`
    <${Heading} title="Sessions" lead="Conversations that agents remember, latest first." />
    <${Filters}><${TextFilter} name="user_id" label="Owner" /><${TenantFilter} /><${AgentFilter} /><//>
    ${list.data ? html`
      <div class="card rows">
        ${list.data.items.length ? html`<${Table} columns=${columns} rows=${list.data.items} keyOf=${linkTo} link=${linkTo} />` : nothing}
      </div>
      <${Pager} page=${list.data} />` : html`<${Unread} read=${list} />`}`;
}
