// What a run is submitted with, as New run and a schedule's form ask for it.

import { parseDollars, parseNames } from "../../core/format.js";
import { useVisit } from "../../core/identity.js";
import { about, Problem } from "../../core/problem.js";
import { html } from "../../core/view.js";
import { draftOf, readDraft } from "../../forms/drafts.js";
import { binder, SelectField, TextField } from "../../forms/fields.js";
import { SchemaForm } from "../../forms/schema-form.js";

const PRIORITIES = [["high", "High"], ["normal", "Normal"], ["low", "Low"]];

/** The values are these and `agent`, a name. `given` may be an input to start from. */
export const BLANK = { tenant: "", priority: "normal", user_id: "", session_id: "", budgets: "", cap: "", inputs: {} };

// An agent may have gone since a schedule was set.
const agentOf = (values, agents) => agents.find(({ name }) => name === values.agent) ?? { input_schema: {} };

// Agents that take the same input share what was typed, and the others each keep their own.
const shapeOf = (agent) => JSON.stringify(agent.input_schema);

const draftFor = (values, agent) => values.inputs[shapeOf(agent)] ?? draftOf(agent.input_schema, values.given);

/** Return the body to send, or throw a Problem. */
export function readRun(values, agents, fixed) {
  const [agent, cap] = [agentOf(values, agents), values.cap.trim()];
  const body = {
    agent: values.agent,
    input: readDraft(draftFor(values, agent), "input"),
    tenant: (fixed?.tenant ?? values.tenant.trim()) || null,
    priority: values.priority,
    user_id: fixed?.user_id ?? (values.user_id.trim() || null),
    session_id: fixed?.session_id ?? ((!agent.is_workflow && values.session_id.trim()) || null),
    budgets: parseNames(values.budgets),
    limits: cap ? { max_cost_micros: about("cap", () => parseDollars(cap)) } : null,
  };
  if (agent.session_scope === "user" && body.session_id && !body.user_id) {
    throw new Problem("This agent keeps sessions by user, so give one.", { field: "user_id" });
  }
  return body;
}

/** With `fixed`, the agent and those fields are left out. */
export function RunFields({ values, onValues, fixed, isTenantFixed }) {
  const { agents, fleet, me } = useVisit();
  const [agent, bind] = [agentOf(values, agents), binder(values, onValues)];
  const options = [...new Set([...agents.map(({ name }) => name), values.agent])].map((name) =>
    (fleet.served_agents.includes(name) ? [name, name] : [name, `${name} (no worker)`, true]));
  const fieldFor = (field, label, more) =>
    !(field in (fixed ?? {})) && html`<${TextField} ...${bind(field)} label=${label} autocapitalize="off" ...${more} />`;
  return html`
    ${!fixed && html`<${SelectField} ...${bind("agent")} label="Agent" hint=${agent.description} options=${options} />`}
    <${SchemaForm} key=${shapeOf(agent)} schema=${agent.input_schema} draft=${draftFor(values, agent)} place="input" label="Input"
      onDraft=${(changed) => onValues({ ...values, inputs: { ...values.inputs, [shapeOf(agent)]: changed } })} />
    <div class="columns">
      ${fieldFor("user_id", "User id")}
      ${!agent.is_workflow && fieldFor("session_id", "Session id")}
      ${fieldFor("budgets", "Budgets", { placeholder: "one, another" })}
      ${fieldFor("cap", "Cost limit, in $", { inputmode: "decimal" })}
      ${!me.tenant && fieldFor("tenant", "Tenant", { disabled: isTenantFixed })}
      <${SelectField} ...${bind("priority")} label="Priority" options=${PRIORITIES} />
    </div>`;
}
