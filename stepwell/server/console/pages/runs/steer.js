// Sending a user's message to a run that is under way.

import { path } from "../../core/api.js";
import { plural } from "../../core/format.js";
import { randomId, useDraft, useVisit } from "../../core/identity.js";
import { Problem } from "../../core/problem.js";
import { html, useState } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { binder, TextField } from "../../forms/fields.js";
import { toast } from "../../parts/toasts.js";
import { Button, Notice } from "../../parts/widgets.js";

export function Steer({ run, onDone }) {
  const { agents, can } = useVisit();
  const [isOpen, setOpen] = useState(false);
  // A run says that it is a workflow only once it has started.
  const hasModel = !run.is_workflow && !agents.find(({ name }) => name === run.agent)?.is_workflow;
  const isLive = !run.outcome && !run.is_ending;
  return html`
    ${isLive && hasModel && can("submit") && html`<${Button} icon="sessions" onClick=${() => setOpen(true)}>Steer<//>`}
    ${isOpen && html`<${Message} run=${run} isLive=${isLive} onDone=${onDone} onClose=${() => setOpen(false)} />`}`;
}

function Message({ run, isLive, onDone, onClose }) {
  const { api } = useVisit();
  const [blankKey] = useState(randomId);
  // With its key, so that sending again after a lost reply says nothing twice.
  const [typed, setTyped] = useDraft(`steer ${run.id}`, { text: "", key: blankKey });
  async function act() {
    if (!typed.text.trim()) throw new Problem("Fill this in.", { field: "text" });
    await api.send("POST", path`runs/${run.id}/steer`, { text: typed.text }, { "Idempotency-Key": `console-${typed.key}` });
    setTyped(null);
    toast("The message is sent.");
    onDone();
  }
  return html`
    <${Dialog} title="Steer this run" verb="Send message" act=${act} onClose=${onClose} blocked=${!isLive && "This run takes no more messages."}
      lead="The model gets it with its next call, as the user's words. It stops no call that was asked for, and ends no wait.">
      <${TextField} ...${binder(typed, setTyped)("text")} label="Message" rows="4" />
    <//>`;
}

export function UnreadSteering({ run: { unread_steering: number, outcome } }) {
  const messages = plural(number, "steering message");
  return number > 0 && html`
    <${Notice} tone=${outcome ? "warn" : "busy"} icon="sessions" title=${outcome ? `${messages} never reached the model` : `${messages} not yet read`}>
      <p>${outcome ? "A resume takes on what is unread." : "The model gets what is unread with its next call."}</p>
    <//>`;
}
