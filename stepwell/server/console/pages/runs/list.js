import { path } from "../../core/api.js";
import { count, dollars, shortId, sum, tokens } from "../../core/format.js";
import { useVisit } from "../../core/identity.js";
import { REFRESH_MS, useRead } from "../../core/reading.js";
import { address, usePage } from "../../core/route.js";
import { html, useState } from "../../core/view.js";
import { Awaiting } from "../../parts/awaited.js";
import { useTenantColumn } from "../../parts/labels.js";
import { AgentFilter, ChoiceFilter, DayFilter, daysQuery, Filters, filtered, listQuery, Pager, StatusTabs, Table, TenantFilter, TextFilter } from "../../parts/lists.js";
import { spelt } from "../../parts/values.js";
import { Badge, Button, Empty, Heading, RunLink, runAddress, Unread, When } from "../../parts/widgets.js";
import { isStranded, MissingWorkers } from "../../parts/workers.js";
import { NewRunButton } from "./new-run.js";

const FILTERS = ["agent", "status", "user_id", "tenant", "text", "session_id", "tag", "error_code"];
const FURTHER = ["session_id", "tag", "error_code", "from", "to"];
const ERRORS = [
  "BUDGET_EXCEEDED", "CANCELLED", "CONFLICT", "DEFINITION_CHANGED", "GUARD_BLOCKED", "GUARD_UNAVAILABLE", "INTERNAL_ERROR",
  "INVALID_CONFIG", "INVALID_INPUT", "INVALID_OUTPUT", "LIMIT_EXCEEDED", "MODEL_FAILED", "NOT_FOUND", "OUTCOME_UNKNOWN",
  "PERMISSION_DENIED", "TIMEOUT", "TOOL_FAILED", "UNAVAILABLE", "UNSUPPORTED_FORMAT", "WORKFLOW_FAILED",
];
const START_OF_AN_ID = /^(?:run_)?([0-9a-f]{4,20})$/;

export function RunStatus({ run }) {
  const { fleet } = useVisit();
  if (isStranded(fleet, run)) return html`<${Badge} tone="bad">No worker<//>`;
  return run.is_ending ? html`<${Badge} status="waiting">Ending<//>` : html`<${Badge} status=${run.status} />`;
}

const Name = ({ run, waits: [first, ...others] }) => html`
  <${RunLink} id=${run.id}>${run.agent}<//>
  ${run.parent_run_id && html`<small class="child">delegate</small>`}
  ${run.resumed_from ? html`<small class="child">resume</small>` : run.forked_from && html`<small class="child">fork</small>`}
  ${run.priority !== "normal" && html`<small class="child">${run.priority} priority</small>`}
  ${run.resumed_as && html`<small class="child">resumed</small>`}
  ${run.current_agent !== run.agent && html`<small class="child">handed to ${run.current_agent}</small>`}
  ${first && html`<small class="awaited"><${Awaiting} one=${first} />${others.length > 0 && ` · and ${run.is_workflow ? "" : `${count(others.length)} `}more`}</small>`}`;

const COLUMNS = [
  ["Agent", "main", (run) => html`<${Name} run=${run} waits=${run.waiting_for} />`],
  ["Status", "status", (run) => html`<${RunStatus} run=${run} />`],
  ["Run", "id dim", (run) => html`<code title=${run.id}>${shortId(run.id)}</code>`],
  ["User", "user clip", (run) => run.user_id && html`<a href=${filtered({ user_id: run.user_id, id: null })}>${spelt(run.user_id)}</a>`],
  ["Tokens", "extra number", (run) => count(tokens(run.usage))],
  ["Cost", "cost number", (run) => dollars(run.cost_micros)],
  ["Submitted", "when number dim", (run) => html`<${When} at=${run.created_at} />`],
];

export const RunTable = ({ runs }) => html`
  <div class="card rows"><${Table} columns=${useTenantColumn(COLUMNS, runs)} rows=${runs} keyOf=${(run) => run.id} link=${(run) => runAddress(run.id)} /></div>`;

export function Runs({ query }) {
  const [isOpen, setOpen] = useState(false);
  const isInUse = FURTHER.some((name) => query[name]);
  // Once open it stays so, or emptying a field would take it from under the cursor.
  if (isInUse && !isOpen) setOpen(true);
  usePage("Runs", false);
  return html`
    <${Heading} title="Runs" lead="Newest first, delegates included."><${NewRunButton} agent=${query.agent} kind="primary" /><//>
    <${Filters}>
      ${!query.id && html`<${TextFilter} name="text" label="Words in the input or output" />`}
      <${TextFilter} name="id" label="Run id, or its start" />
      ${!query.id && html`<${TextFilter} name="user_id" label="User" /><${TenantFilter} /><${AgentFilter} />`}
      ${!query.id && (isOpen ? html`<${Further} />` : html`<${Button} kind="link" onClick=${() => setOpen(true)}>More filters<//>`)}
    <//>
    ${query.id ? html`<${Found} id=${query.id} />` : html`<${Listed} query=${query} />`}`;
}

const Further = () => html`
  <div class="break" />
  <${TextFilter} name="session_id" label="Session" /><${TextFilter} name="tag" label="Tag, as name=value" />
  <${ChoiceFilter} name="error_code" label="Error" options=${[["", "Any error, or none"], ...ERRORS.map((code) => [code, code])]} />
  <${DayFilter} name="from" label="From" /><${DayFilter} name="to" label="To" />`;

/** It looks through the ids of all runs, so it does that once. */
function Found({ id }) {
  const start = START_OF_AN_ID.exec(id.toLowerCase())?.[1];
  const found = useRead(start && path`short-ids/run_${start}`, {}, { every: () => null });
  const nothing = (advice) => html`<div class="card"><${Empty} icon="runs" title="No run has this id">${advice}<//></div>`;
  if (!start) return nothing("Give at least four digits of an id, such as run_0fad1f9d.");
  if (!found.data) return html`<${Unread} read=${found} />`;
  return found.data.items.length ? html`<${RunTable} runs=${found.data.items} />` : nothing("A run is deleted after its retention.");
}

function Listed({ query }) {
  const isHalfATag = query.tag && !/^[^=]+=./s.test(query.tag);
  // A search costs the database more than a list costs Redis.
  const every = () => (query.text ? 5 : 1) * REFRESH_MS;
  const list = useRead(!isHalfATag && "runs", { ...listQuery(query, ...FILTERS), ...daysQuery(query) }, { every });
  usePage("Runs", Boolean(list.data));
  const advice = (title, text) => html`<div class="card"><${Empty} icon="runs" title=${title}>${text}<//></div>`;
  if (isHalfATag) return advice("Give the tag's value too", "Write it as name=value, such as plan=gold.");
  if (list.problem?.status === 501) return advice("A search by words needs the history", list.problem.message);
  const nothing = list.data?.next
    ? html`<${Empty} icon="runs" title="None on this page">Older runs may match. Go on to the next page.<//>`
    : [...FILTERS, ...FURTHER].some((name) => query[name])
    ? html`<${Empty} icon="runs" title="No run matches"><a href=${address("runs")}>Show all runs</a><//>`
    : html`<${Empty} icon="runs" title="No runs yet">Submit one with <code>stepwell submit</code> or <code>POST /v1/runs</code>.<//>`;
  return html`
    <div class="stack alerts"><${MissingWorkers} /></div>
    <${Statuses} query=${query} />
    ${list.data ? html`
      ${list.data.items.length ? html`<${RunTable} runs=${list.data.items} />` : html`<div class="card">${nothing}</div>`}
      <${Pager} page=${list.data} />` : html`<${Unread} read=${list} />`}`;
}

function Statuses({ query }) {
  const { runs, runs_have_moved: haveMoved } = useVisit().fleet;
  // The counts are the whole fleet's, so they would mislead under a filter. They lack the runs that have moved.
  const isCounted = ![...FILTERS, ...FURTHER].some((name) => name !== "status" && query[name]);
  const isWhole = (status) => !haveMoved || ["queued", "running", "waiting"].includes(status);
  const counts = Object.entries(runs).map(([status, number]) => [status, isCounted && isWhole(status) ? number : null]);
  return html`
    <${StatusTabs} counts=${counts} all=${haveMoved ? null : sum(counts.map(([, number]) => number))} chosen=${query.status}
      linkTo=${(status) => filtered({ status })} />`;
}
