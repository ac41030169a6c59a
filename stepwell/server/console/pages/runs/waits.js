// What a run and its delegates wait for, and the way to end each wait.

import { count, plural } from "../../core/format.js";
import { randomId, useDraft, useVisit } from "../../core/identity.js";
import { readJson } from "../../core/json.js";
import { about, expected, Problem } from "../../core/problem.js";
import { address } from "../../core/route.js";
import { html, useState } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { binder, Checkbox, TextField } from "../../forms/fields.js";
import { awaitedThing, Until } from "../../parts/awaited.js";
import { toast } from "../../parts/toasts.js";
import { Prose, spelt } from "../../parts/values.js";
import { Button, Notice, RunLink } from "../../parts/widgets.js";

const MOST_SHOWN = 8;
// Each of a workflow's waits is in its timeline too, with the same buttons.
const MOST_OF_A_WORKFLOW = 2;
// In seconds. If no wait takes it, it must not lie there for the next one on the topic.
const NOT_KEPT = 0.001;

export function Waits({ run, tree, onChange }) {
  const { can } = useVisit();
  const [notified, setNotified] = useState(null);
  const waits = tree.flatMap((owner) => owner.waiting_for.filter(({ kind }) => kind !== "delegate")
    .map((one) => ({ ...one, owner, key: `${owner.id} ${one.step}` })));
  const most = run.is_workflow ? MOST_OF_A_WORKFLOW : MOST_SHOWN;
  // Only some of a workflow's waits come with it.
  const others = run.is_workflow ? "others" : `${count(waits.length - most)} more`;

  function actionFor(one) {
    if (one.id) {
      const href = address(`approvals/${one.id}`, { run_id: run.id });
      return html`<a class="button primary" href=${href}>${one.kind === "question" ? "Answer" : "Review"}</a>`;
    }
    if (one.kind === "budget") return html`<a class="button" href=${address("budgets")}>Budgets</a>`;
    return one.kind === "notification" && can("notify") && html`<${Button} onClick=${() => setNotified(one)}>Notify<//>`;
  }
  return html`
    ${waits.slice(0, most).map((one) => html`<${Wait} key=${one.key} one=${one} isOwn=${one.owner === run} action=${actionFor(one)} />`)}
    ${waits.length > most && html`<p class="lead">And ${others}, which the timeline has.</p>`}
    ${notified && html`
      <${Notify} wait=${notified} isOver=${!waits.some(({ key }) => key === notified.key)} onSent=${onChange}
        onClose=${() => setNotified(null)} />`}`;
}

function Wait({ one, isOwn, action }) {
  const step = one.owner.steps?.findLast(({ id, kind }) => id === one.step && kind === "wait");
  return html`
    <${Notice} tone="warn" title=${["Waiting for ", spelt(awaitedThing(one))]} action=${action}>
      <p>
        ${one.until && html`It <${Until} one=${one} />, on ${new Date(one.until).toLocaleString()}. `}
        ${!isOwn && html`This is in its delegate <${RunLink} id=${one.owner.id}>${one.owner.agent}<//>.`}
      </p>
      ${step?.refusals > 0 && html`
        <div class="problem" role="alert">
          <${Prose} text=${`It refused ${plural(step.refusals, one.kind === "question" ? "answer" : "notification")}: ${step.error}`} />
        </div>`}
    <//>`;
}

function Notify({ wait, isOver, onSent, onClose }) {
  const { api } = useVisit();
  const [blankKey] = useState(randomId);
  // With its key, so that sending again after a lost reply settles no second wait.
  const [typed, setTyped] = useDraft(`notify ${wait.key}`, { text: "", isJson: false, key: blankKey });
  const bind = binder(typed, setTyped);
  async function act() {
    const { text, isJson, key } = typed;
    const data = !text.trim() ? null : isJson ? about("text", () => readJson(text)) : text;
    const renew = () => setTyped({ ...typed, key: randomId() });
    setTyped(typed);
    const headers = { "Idempotency-Key": `console-${key}` };
    const body = { topic: wait.subject, tenant: wait.owner.tenant, data, ttl: NOT_KEPT };
    const receipt = await api.send("POST", "notifications", body, headers).catch((error) => {
      if (expected(error).status !== 409) throw error;
      renew();
      throw new Problem("An earlier try went through, with other data. Sending again is another notification.");
    });
    renew();
    onSent();
    if (receipt.status === "kept") {
      throw new Problem("No wait took it, and it is not kept. The wait is over, or its topic is longer than is shown here.");
    }
    if (receipt.run_id !== wait.owner.id) {
      throw new Problem(`It went to ${receipt.run_id}, which had waited longer on this topic. This run still waits.`);
    }
    toast("The notification is delivered.");
  }
  return html`
    <${Dialog} title="Send a notification" verb="Send notification" act=${act} onClose=${onClose} blocked=${isOver && "This wait is over."}
      lead=${["It settles the oldest wait on ", html`<code>${spelt(wait.subject)}</code>`, ", which may be another run's."]}>
      <${TextField} ...${bind("text")} label="Data" rows="5" code hint="It becomes the result of the call that waits. Empty is null." />
      <${Checkbox} ...${bind("isJson")}>Read it as JSON<//>
    <//>`;
}
