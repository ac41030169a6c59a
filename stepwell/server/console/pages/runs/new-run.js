// The form that submits a run, or a session's next turn.

import { randomId, useDraft, useVisit } from "../../core/identity.js";
import { expected, Problem } from "../../core/problem.js";
import { go } from "../../core/route.js";
import { html, useState } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { Button, runAddress } from "../../parts/widgets.js";
import { BLANK, RunFields, readRun } from "./run-fields.js";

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
  const [typed, setTyped] = useDraft(`run ${JSON.stringify([asked, fixed])}`, { ...BLANK, ...usual, agent: first.name });
  // Sending again after a lost reply must not start a second run.
  const [blankKey] = useState(randomId);
  const values = { key: blankKey, ...typed, ...fixed };

  async function act() {
    const body = readRun(values, agents, fixed);
    // The key must outlast the dialog, even if nothing was typed.
    setTyped(values);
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

  const isServed = fleet.served_agents.includes(values.agent);
  return html`
    <${Dialog} title=${title} lead="It is a real run: it spends money and calls tools." verb="Submit" act=${act} onClose=${onClose}
      blocked=${!isServed && `No worker has the agent ${values.agent}. Start one with “stepwell worker”.`}>
      <${RunFields} values=${values} onValues=${setTyped} fixed=${fixed} />
    <//>`;
}
