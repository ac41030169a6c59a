// The form that submits a run, or a session's next turn.

import { parseDollars } from "../../core/format.js";
import { randomId, useDraft, useVisit } from "../../core/identity.js";
import { about, expected, Problem } from "../../core/problem.js";
import { go } from "../../core/route.js";
import { html, useState } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { draftOf, readDraft } from "../../forms/drafts.js";
import { binder, SelectField, TextField } from "../../forms/fields.js";
import { SchemaForm } from "../../forms/schema-form.js";
import { Button, runAddress } from "../../parts/widgets.js";

const BLANK = { user_id: "", session_id: "", budgets: "", cap: "" };

/**
 * `agent` is the one to offer first. With `fixed`, it and those fields can't be changed. `usual` are
 * values to start from. `onSubmitted` is given the run's id.
 */
export function NewRunButton({ agent, kind, label = "New run", ...form }) {
  const { agents, can, fleet } = useVisit();
  const [isOpen, setOpen] = useState(false);
  if (!can("submit") || !agents.length) return null;
  const served = agents.filter(({ name }) => fleet.served_agents.includes(name));
  const first = agents.find(({ name }) => name === agent) ?? served[0] ?? agents[0];
  return html`
    <${Button} kind=${kind} icon="plus" onClick=${() => setOpen(true)}>${label}<//>
    ${isOpen && html`<${NewRun} title=${label} first=${first} asked=${agent} ...${form} onClose=${() => setOpen(false)} />`}`;
}

function NewRun({ title, first, asked, fixed, usual, onSubmitted = (id) => go(runAddress(id)), onClose }) {
  const { api, agents, fleet } = useVisit();
  const [typed, setTyped] = useDraft(`run ${JSON.stringify([asked, fixed])}`, { ...BLANK, ...usual, agent: first.name, inputs: {} });
  // Sending again after a lost reply must not start a second run.
  const [blankKey] = useState(randomId);
  const values = { key: blankKey, ...typed, ...fixed };
  const bind = binder(values, setTyped);
  const { name, description, input_schema: schema, session_scope: scope } = agents.find((one) => one.name === values.agent) ?? first;
  // Agents that take the same input share what was typed, and the others each keep their own.
  const shape = JSON.stringify(schema);
  const draft = values.inputs[shape] ?? draftOf(schema, undefined);
  const isServed = (one) => fleet.served_agents.includes(one);

  async function act() {
    const [user, session, cap] = [values.user_id, values.session_id, values.cap.trim()];
    const body = {
      agent: name,
      input: readDraft(draft, "input"),
      user_id: fixed?.user_id ?? (user.trim() || null),
      session_id: fixed?.session_id ?? (session.trim() || null),
      budgets: values.budgets.split(",").map((one) => one.trim()).filter(Boolean),
      limits: cap ? { max_cost_micros: about("cap", () => parseDollars(cap)) } : null,
    };
    if (scope === "user" && body.session_id && !body.user_id) {
      throw new Problem("This agent keeps sessions by user, so give one.", { field: "user_id" });
    }
    try {
      const { id } = await api.send("POST", "runs", body, { "Idempotency-Key": `console-${values.key}` });
      setTyped(null);
      onSubmitted(id);
    } catch (error) {
      if (expected(error).status !== 409) throw error;
      setTyped({ ...values, key: randomId() });
      throw new Problem(`An earlier try went through. ${error.message} Submit again to start another run.`);
    }
  }

  const options = agents.map((one) => [one.name, isServed(one.name) ? one.name : `${one.name} (no worker)`, !isServed(one.name)]);
  const fieldFor = (field, label, more) =>
    !(field in (fixed ?? {})) && html`<${TextField} ...${bind(field)} label=${label} autocapitalize="off" ...${more} />`;
  return html`
    <${Dialog} title=${title} lead="It is a real run: it spends money and calls tools." verb="Submit" act=${act} onClose=${onClose}
      blocked=${!isServed(name) && `No worker has the agent ${name}. Start one with “stepwell worker”.`}>
      ${!fixed && html`<${SelectField} ...${bind("agent")} label="Agent" hint=${description} options=${options} />`}
      <${SchemaForm} key=${shape} schema=${schema} draft=${draft} place="input" label="Input"
        onDraft=${(changed) => setTyped({ ...values, inputs: { ...values.inputs, [shape]: changed } })} />
      <div class="columns">
        ${fieldFor("user_id", "User id")}
        ${fieldFor("session_id", "Session id")}
        ${fieldFor("budgets", "Budgets", { placeholder: "one, another" })}
        ${fieldFor("cap", "Cost limit, in $", { inputmode: "decimal" })}
      </div>
    <//>`;
}
