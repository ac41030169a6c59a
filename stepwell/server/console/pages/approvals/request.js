// One request: what is asked, the ways to decide it, and what then came of it.
//
// It follows a call through all of its listings, so a refused edit or a doubt shows in the same place.

import { useAction, useArmed } from "../../core/acting.js";
import { path } from "../../core/api.js";
import { dollars } from "../../core/format.js";
import { useVisit } from "../../core/identity.js";
import { Problem } from "../../core/problem.js";
import { REFRESH_MS, useRead } from "../../core/reading.js";
import { readRoute } from "../../core/route.js";
import { html, useEffect, useState } from "../../core/view.js";
import { callOf, verdict } from "../../parts/calls.js";
import { Transcript } from "../../parts/transcript.js";
import { spelt, Value } from "../../parts/values.js";
import { Button, Card, Facts, RunLink, SessionLink, Unread, When } from "../../parts/widgets.js";
import { MissingWorkers } from "../../parts/workers.js";
import { kindOf } from "./kinds.js";
import { Outcome } from "./outcome.js";

const EAGER_MS = 10_000;

/** Read often just after a decision, and not at all once the call is over. */
function pauseAfter({ stage, decision }) {
  if (!["pending", "queued", "running"].includes(stage)) return null;
  return decision && Date.now() - Date.parse(decision.at) < EAGER_MS ? REFRESH_MS / 4 : REFRESH_MS;
}

export function Request({ id, linkAfter, onChange }) {
  const { api, agents } = useVisit();
  const read = useRead(path`approvals/${id}/progress`, {}, { every: pauseAfter });
  const runId = read.data?.request.run_id;
  const run = useRead(runId && path`runs/${runId}`, {}, { every: ({ outcome }) => (outcome ? null : REFRESH_MS) });
  const [sent, setSent] = useState(null);
  // A read that began before the decision may come back after it.
  const isBehind = read.data?.stage === "pending" && read.data.request.id === sent?.approval_id;
  const progress = isBehind ? { ...read.data, decision: sent, stage: "queued" } : read.data;
  useEffect(() => {
    if (!run.data) return;
    run.refresh();
    onChange();
  }, [progress?.stage, progress?.request.id]);
  if (!progress) return html`<${Unread} read=${read} />`;

  /** Decide on `shown`, which is what the person read. The server refuses if that has changed. */
  async function decide(shown, verb, body) {
    if (callOf(readRoute().id ?? "") !== shown.call_id) throw new Problem("Another request was opened, so nothing was sent.");
    try {
      setSent(await api.send("POST", path`approvals/${shown.id}/${verb}`, { ...body, seen: shown.fingerprint }));
    } finally {
      read.refresh();
    }
  }

  const { request, decision } = progress;
  const kind = kindOf(request);
  const tool = agents.find(({ name }) => name === request.agent)?.tools.find(({ name }) => name === request.tool);
  const facts = [
    ["Run", html`<${RunLink} id=${request.run_id} />`],
    ["Part of", request.root_run_id !== request.run_id && html`<${RunLink} id=${request.root_run_id} />`],
    ["User", request.user_id && spelt(request.user_id)],
    ["Cost so far", run.data ? dollars(run.data.cost_micros) : "…"],
    ["Asked", html`<${When} at=${request.requested_at} />`],
    ["Expires", !decision && html`<${When} at=${request.expires_at} />`],
  ];
  return html`
    <section class="card request" aria-label="Request">
      <header>
        <p class="lead">${request.agent} ${decision ? kind.asked : kind.asks}</p>
        ${!decision && kind.badge}
        <h2><code>${request.tool}</code></h2>
        <p class="lead purpose">${tool?.description.split("\n")[0]}</p>
      </header>
      <div class="body stack">
        ${!decision && html`<${kind.Warnings} request=${request} />`}
        <div class="input"><${Value} of=${decision?.input ?? request.input} before=${request.input} whole /></div>
        <${Facts} pairs=${facts} />
      </div>
      <${Choices} progress=${progress} decide=${decide}
        schema=${tool?.version === request.tool_version ? tool.input_schema : undefined} />
      ${decision && html`<${Outcome} progress=${progress} next=${linkAfter(request)} />`}
    </section>
    ${progress.stage === "queued" && run.data && html`<${MissingWorkers} runs=${[run.data]} />`}
    ${run.data ? html`
      <${Card} title="Conversation" aside=${html`<${SessionLink} run=${run.data} />`}>
        <${Transcript} messages=${run.data.messages} agent=${run.data.agent} run=${run.data} asked=${request.call_id} />
      <//>` : html`<${Unread} read=${run} />`}`;
}

/** The buttons, and the form that one of them opened. A form stays with the request as it was then. */
function Choices({ progress: { request, decision }, schema, decide }) {
  const { can } = useVisit();
  const isArmed = useArmed(request.fingerprint);
  const { isSending, problem, run } = useAction();
  const [opened, setOpened] = useState(null);
  const [lastSeen, setLastSeen] = useState(null);
  const choices = kindOf(request).choices(request);

  function choose({ verb, Form }) {
    if (Form) return setOpened({ Form, shown: request });
    setLastSeen(request.fingerprint);
    return run(() => decide(request, verb));
  }
  const changed = opened && opened.shown.fingerprint !== request.fingerprint && "This request has changed. Close this, and read it again.";
  const blocked = changed || (decision && `This request is settled: ${verdict(decision)}.`);
  const whyNot = !can("approve")
    ? "Your token can read this request. Deciding needs the role “approve”."
    : !choices.length && "This kind of request can't be settled here.";
  // That no answer came matters only until it is known whether the decision arrived.
  const isProblemShown = problem && lastSeen === request.fingerprint && (problem.isLasting || !decision);

  return html`
    ${!decision && html`
      <footer class="actions">
        ${whyNot ? html`<p class="lead">${whyNot}</p>` : choices.map((choice) => html`
          <${Button} key=${choice.label} kind=${choice.look} icon=${choice.icon} disabled=${!isArmed || isSending}
            onClick=${() => choose(choice)}>${isSending && choice.verb ? "Sending…" : choice.label}<//>`)}
      </footer>`}
    ${isProblemShown && html`<p class="problem refusal" role="alert">${problem.message}</p>`}
    ${opened && html`
      <${opened.Form} request=${opened.shown} schema=${schema} decide=${(verb, body) => decide(opened.shown, verb, body)}
        dialog=${{ blocked, onClose: () => setOpened(null) }} />`}`;
}
