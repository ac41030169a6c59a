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
import { FLOW_WAIT, requestOf, stepOf, verdict } from "../../parts/calls.js";
import { FilesIn } from "../../parts/files.js";
import { labelsOf } from "../../parts/labels.js";
import { Transcript } from "../../parts/transcript.js";
import { spelt, Value } from "../../parts/values.js";
import { Button, Card, Facts, RunLink, SessionLink, Unread, When } from "../../parts/widgets.js";
import { MissingWorkers } from "../../parts/workers.js";
import { useOverview } from "../runs/overview.js";
import { kindOf } from "./kinds.js";
import { Outcome, Voted } from "./outcome.js";
import { hasVoted } from "./votes.js";

const EAGER_MS = 10_000;

/** Read often just after a decision, and not at all once the call is over. */
function pauseAfter({ stage, decision }) {
  if (!["pending", "queued", "running", "waiting"].includes(stage)) return null;
  return decision && Date.now() - Date.parse(decision.at) < EAGER_MS ? REFRESH_MS / 4 : REFRESH_MS;
}

/** A read that began before a decision or a vote may come back after it. */
function caughtUp(progress, sent, me) {
  if (progress?.stage !== "pending" || progress.request.fingerprint !== sent?.seen) return progress;
  const { request } = progress;
  const { decision } = sent;
  if (!decision.votes_missing) return { ...progress, decision, stage: "queued" };
  if (hasVoted(request, me) && !decision.input) return progress;
  return { ...progress, request: { ...request, votes: decision.votes, input: decision.approved_input } };
}

/** A decided request has the model's input again, though it may have been listed with an edit. */
function inputOf({ request, decision }) {
  if (!decision) return request.input;
  const listed = request.error ? null : request.earlier_decisions.at(-1)?.approved_input;
  return decision.approved_input ?? decision.input ?? listed ?? request.input;
}

export function Request({ id, linkAfter, onChange }) {
  const { api, agents, me } = useVisit();
  const read = useRead(path`approvals/${id}/progress`, {}, { every: pauseAfter });
  const runId = read.data?.request.run_id;
  const run = useOverview(runId, { step: stepOf(id) });
  const [sent, setSent] = useState(null);
  const progress = caughtUp(read.data, sent, me);
  useEffect(() => {
    if (!run.data) return;
    run.refresh();
    onChange();
  }, [progress?.stage, progress?.request.id, progress?.request.votes.length]);
  if (!progress) return html`<${Unread} read=${read} />`;

  /** Decide on `shown`, which is what the person read. The server refuses if that has changed. */
  async function decide(shown, verb, body) {
    if (requestOf(readRoute().id ?? "") !== requestOf(shown.id)) throw new Problem("Another request was opened, so nothing was sent.");
    try {
      const seen = shown.fingerprint;
      setSent({ seen, decision: await api.send("POST", path`approvals/${shown.id}/${verb}`, { ...body, seen }) });
    } finally {
      read.refresh();
    }
  }

  const { request, decision } = progress;
  const kind = kindOf(request);
  const tool = agents.find(({ name }) => name === request.agent)?.tools.find(({ name }) => name === request.tool);
  const input = inputOf(progress);
  const asked = request.earlier_decisions.some((one) => one.input)
    && run.data?.messages.flatMap(({ calls }) => calls).find((call) => call.id === request.call_id)?.arguments;
  const facts = [
    ["Run", html`<${RunLink} id=${request.run_id} />`],
    ["Part of", request.root_run_id !== request.run_id && html`<${RunLink} id=${request.root_run_id} />`],
    ...labelsOf(request),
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
        <h2>${request.tool === FLOW_WAIT ? "A question" : html`<code>${request.tool}</code>`}</h2>
        ${!kind.Subject && html`<p class="lead purpose">${tool?.description.split("\n")[0]}</p>`}
      </header>
      <div class="body stack">
        ${!decision && html`<${kind.Warnings} request=${request} />`}
        ${kind.Subject
          ? html`<${kind.Subject} request=${request} />`
          : html`<div class="input"><${Value} of=${input} before=${asked || request.input} whole /></div>`}
        <${FilesIn} value=${input} run=${request.run_id} />
        ${!decision && kind.Rule && html`<${kind.Rule} request=${request} />`}
        <${Facts} pairs=${facts} />
      </div>
      <${Choices} progress=${progress} decide=${decide}
        schema=${tool?.version === request.tool_version ? tool.input_schema : undefined} />
      ${decision && html`<${Outcome} progress=${progress} run=${run.data} next=${linkAfter(request)} />`}
      ${!decision && hasVoted(request, me) && html`<${Voted} request=${request} next=${linkAfter(request)} />`}
    </section>
    ${["queued", "running"].includes(progress.stage) && run.data && html`<${MissingWorkers} runs=${[run.data]} />`}
    ${run.data ? html`
      <${Card} title=${run.data.is_workflow ? "The workflow's call" : "Conversation"} aside=${html`<${SessionLink} run=${run.data} />`}>
        <${Transcript} messages=${run.data.messages} agent=${run.data.agent} run=${run.data} asked=${request.call_id} />
      <//>` : html`<${Unread} read=${run} />`}`;
}

/** The buttons, and the form that one of them opened. A form stays with the request as it was then. */
function Choices({ progress: { request, decision }, schema, decide }) {
  const { can, me } = useVisit();
  const { isSending, problem, run } = useAction();
  const [opened, setOpened] = useState(null);
  const [pressed, setPressed] = useState(null);
  const mayOpen = useArmed(request.fingerprint);
  // A dialog hides the request, and a second tap on its Cancel may land on Approve.
  const maySend = useArmed(request.fingerprint, opened);
  const isOff = ({ verb, barred }) => isSending || Boolean(barred) || !(verb ? maySend : mayOpen);
  const choices = kindOf(request).choices(request, me);

  function choose({ verb, body, Form }, at) {
    setPressed(Form ? null : { at, seen: request.fingerprint });
    return Form ? setOpened({ Form, shown: request }) : run(() => decide(request, verb, body));
  }
  const changed = opened && opened.shown.fingerprint !== request.fingerprint && "This request has changed. Close this, and read it again.";
  const blocked = changed || (decision && `This request is settled: ${verdict(decision)}.`);
  const whyNot = !can("approve")
    ? "Your token can read this request. Deciding needs the role “approve”."
    : !choices.length && "This kind of request can't be settled here.";
  // That no answer came matters only until it is known whether the decision arrived.
  const isUnknown = pressed?.seen === request.fingerprint && !decision && !hasVoted(request, me);
  const isProblemShown = problem && pressed && (problem.isLasting || isUnknown);
  const bar = choices.map(({ barred }) => barred).find((why) => typeof why === "string");

  return html`
    ${!decision && html`
      <footer class="actions">
        ${whyNot ? html`<p class="lead">${whyNot}</p>` : choices.map((choice, at) => html`
          <${Button} key=${`${request.kind} ${at}`} kind=${choice.look} icon=${choice.icon} disabled=${isOff(choice)}
            onClick=${() => choose(choice, at)}><span>${isSending && pressed?.at === at ? "Sending…" : choice.label}</span><//>`)}
        ${!whyNot && bar && html`<p class="lead barred">${bar}</p>`}
      </footer>`}
    ${isProblemShown && html`<p class="problem refusal" role="alert">${problem.message}</p>`}
    ${opened && html`
      <${opened.Form} request=${opened.shown} schema=${schema} decide=${(verb, body) => decide(opened.shown, verb, body)}
        dialog=${{ blocked, onClose: () => setOpened(null) }} />`}`;
}
