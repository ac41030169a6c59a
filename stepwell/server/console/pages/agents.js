import { count, duration, exactDollars } from "../core/format.js";
import { useVisit } from "../core/identity.js";
import { asJson } from "../core/json.js";
import { useRead } from "../core/reading.js";
import { address, usePage } from "../core/route.js";
import { html } from "../core/view.js";
import { Icon } from "../parts/icons.js";
import { listQuery, Pager } from "../parts/lists.js";
import { Prose } from "../parts/values.js";
import { Badge, Empty, Facts, Heading, Unread } from "../parts/widgets.js";
import { NewRunButton } from "./runs/new-run.js";

const EFFECTS = { none: "No effects", read: "Reads", write: "Writes", host: "Host access" };
const IN_SECONDS = ["max_duration", "approval_timeout", "max_wait"];

export function Agents({ query }) {
  const list = useRead("agents", listQuery(query));
  usePage("Agents", Boolean(list.data));
  return html`
    <${Heading} title="Agents" lead="As the workers last published them." />
    ${list.data ? html`
      ${list.data.items.length
        ? html`<ul class="grid">${list.data.items.map((agent) => html`<${Agent} key=${agent.name} agent=${agent} />`)}</ul>`
        : html`<div class="card"><${Empty} icon="agents" title="No agents yet">They appear when a worker starts: <code>stepwell worker</code><//></div>`}
      <${Pager} page=${list.data} />` : html`<${Unread} read=${list} />`}`;
}

function limit([name, amount]) {
  if (name === "max_cost_micros") return [name, exactDollars(amount)];
  return [name, IN_SECONDS.includes(name) ? duration(amount * 1000) : count(amount)];
}

const chips = (names) => names.length > 0 && html`<span class="chips">${names.map((name) => html`<code>${name}</code>`)}</span>`;

const tool = ({ name, description, effects, is_conditional, max_concurrency, calls_per_minute }) => html`
  <li>
    <div class="line">
      <${Icon} name="tool" /><code>${name}</code><${Badge} status=${effects ?? "undeclared"}>${EFFECTS[effects]}<//>
      ${is_conditional && html`<${Badge} tone="accent">For some runs<//>`}
      ${max_concurrency && html`<${Badge} tone="accent">${count(max_concurrency)} at once<//>`}
      ${calls_per_minute && html`<${Badge} tone="accent">${count(calls_per_minute)} a minute<//>`}
    </div>
    <div class="lead"><${Prose} text=${description} /></div>
  </li>`;

function Agent({ agent }) {
  const isServed = useVisit().fleet.served_agents.includes(agent.name);
  const schema = (one) => html`<${Prose} text=${asJson(one)} code />`;
  return html`
    <li class="agent" data-key=${agent.name}>
      <div class="line">
        <h2>${agent.name}</h2><span class="lead">version ${agent.version}</span>
        ${agent.is_workflow && html`<${Badge} tone="accent">Workflow<//>`}
        ${!isServed && html`<${Badge} tone="bad">No worker<//>`}
      </div>
      <div class="lead"><${Prose} text=${agent.description} /></div>
      <${Facts} pairs=${[
        [agent.models.length > 1 ? "Model, then fallbacks" : "Model", chips(agent.models)],
        ["Delegates to", chips(agent.delegates)],
        ["Hands off to", chips(agent.handoffs)],
        ["Sessions", !agent.is_workflow && (agent.session_scope === "user" ? "One user's" : "Shared")],
      ]} />
      ${agent.tools.length > 0 && html`<ul class="tools" aria-label="Tools">${agent.tools.map(tool)}</ul>`}
      <details class="fold">
        <summary>Permissions, limits and schemas</summary>
        <${Facts} kind="facts stack" pairs=${[
          ["Permissions that it needs", chips(agent.grants)],
          ...Object.entries(agent.limits).map(limit),
          ["Input", schema(agent.input_schema)],
          ["Output", schema(agent.output_schema)],
        ]} />
      </details>
      <div class="actions">
        <a class="button" href=${address("runs", { agent: agent.name })}><${Icon} name="runs" />Runs</a>
        ${isServed && html`<${NewRunButton} agent=${agent.name} />`}
      </div>
    </li>`;
}
