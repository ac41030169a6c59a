// One run, live.

import { path } from "../../core/api.js";
import { count, dollars, duration, exactDollars, sum, tokens } from "../../core/format.js";
import { useVisit } from "../../core/identity.js";
import { useRead } from "../../core/reading.js";
import { address, go, usePage } from "../../core/route.js";
import { html, useEffect, useRef, useState } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { isSummary } from "../../parts/calls.js";
import { toast } from "../../parts/toasts.js";
import { FilesIn } from "../../parts/files.js";
import { labelsOf } from "../../parts/labels.js";
import { Transcript } from "../../parts/transcript.js";
import { Prose, spelt, Value } from "../../parts/values.js";
import {
  BackLink, Button, batchAddress, Card, Facts, Figures, Heading, Notice, RunLink, runAddress, SessionLink, toneOf, Unread, When,
} from "../../parts/widgets.js";
import { MissingWorkers } from "../../parts/workers.js";
import { Branches } from "./branches.js";
import { useEvents } from "./events.js";
import { RunStatus } from "./list.js";
import { treeOf, useOverview } from "./overview.js";
import { Fork, Forks, Lineage, Resume } from "./restarts.js";
import { Steer, UnreadSteering } from "./steer.js";
import { Timeline } from "./timeline.js";
import { Waits } from "./waits.js";

const SHORT_ID = /^run_[0-9a-f]{4,19}$/;

export function RunPage({ id, query }) {
  const { can } = useVisit();
  const isShort = SHORT_ID.test(id);
  const read = useOverview(isShort ? null : id, { state: query.state, branch: query.branch, offset: query.offset });
  // While another page of a workflow's calls is on its way, the rest stays.
  const last = useRef();
  last.current = read.data ?? (read.problem?.isLasting ? undefined : last.current);
  const run = last.current;
  // A workflow streams no text, and has thousands of events.
  const { draft, pauses } = useEvents(run?.is_workflow ? null : run?.id, read.refresh);
  // Null, or else a step is being picked for a fork, and `at` is the one that was.
  const [forking, setForking] = useState(null);
  const timeline = useRef();
  usePage(run?.agent ?? "Run", Boolean(run));
  useEffect(() => {
    timeline.current?.scrollIntoView();
  }, [query]);
  useEffect(() => {
    if (forking) timeline.current?.scrollIntoView();
  }, [Boolean(forking)]);
  useEffect(() => {
    if (isShort) go(address("runs", { id }), { replace: true });
  }, []);
  if (!run) return html`<${Unread} read=${read} />`;

  const tree = treeOf(run);
  const isWriting = run.steps.some((step) => step.kind === "model" && !step.ended_at && !isSummary(step));
  const back = run.parent_run_id
    ? html`<${BackLink} href=${runAddress(run.parent_run_id)}>Parent run<//>`
    : html`<${BackLink} href=${address("runs")}>Runs<//>`;
  const details = [
    ["Run", html`<code>${run.id}</code>`],
    ["Version", run.version],
    ...labelsOf(run),
    ["User", run.user_id && html`<a href=${address("runs", { user_id: run.user_id, tenant: run.tenant })}>${spelt(run.user_id)}</a>`],
    ["Session", run.session_id && spelt(run.session_id)],
    ["Schedule", run.schedule && html`<a href=${address("schedules", { tenant: run.tenant })}>${spelt(run.schedule)}</a>`],
    ["Batch", run.batch && html`<a href=${batchAddress(run.batch, run.tenant)}>${spelt(run.batch)}</a>`],
    ["Parent", run.parent_run_id && html`<${RunLink} id=${run.parent_run_id} />`],
    ["Root", run.root_run_id !== (run.parent_run_id ?? run.id) && html`<${RunLink} id=${run.root_run_id} />`],
  ];
  const valueCard = (title, value) => html`
    <${Card} title=${title}><div class="body stack"><${Value} of=${value} /><${FilesIn} value=${value} run=${run.id} /></div><//>`;
  const shown = (title, name, value) => (run.left_out.includes(name)
    ? html`<${LargeValue} id=${run.id} title=${title} name=${name} card=${valueCard} />`
    : valueCard(title, value));
  const answer = run.status === "succeeded" && shown("Answer", "output", run.outcome.output);
  const input = !run.messages.length && (run.input != null || run.left_out.includes("input")) && shown("Input", "input", run.input);
  const onFork = forking && ((at) => setForking({ at }));
  const steps = html`
    <div class="stack" ref=${timeline}>
      ${forking && html`
        <${Notice} tone="accent" icon="fork" title="Pick the step to fork before"
          action=${html`<${Button} onClick=${() => setForking(null)}>Don't fork<//>`} />`}
      ${run.calls
        ? html`<${Branches} run=${run} read=${read} query=${query} onFork=${onFork} />`
        : html`<${Card} title="Timeline"><${Timeline} run=${run} pauses=${pauses} onFork=${onFork} /><//>`}
    </div>`;
  const about = html`<${Card} title="Details"><div class="body"><${Facts} pairs=${details} /></div><//><${Forks} run=${run} />`;
  return html`
    <div class="run stack">
      <${Heading} title=${run.agent} back=${back} badge=${html`<${RunStatus} run=${run} />`}
        lead=${run.current_agent !== run.agent && `Handed to ${run.current_agent}.`}>
        <${Steer} run=${run} onDone=${read.refresh} />
        ${(run.steps.length > 0 || run.calls?.total > 0) && can("submit") && html`
          <${Button} icon="fork" onClick=${() => setForking({})}>Fork<//>`}
        <${Resume} run=${run} refresh=${read.refresh} />
        <${Cancel} run=${run} onDone=${read.refresh} />
      <//>
      <${Alerts} run=${run} tree=${tree} onChange=${read.refresh} />
      <${RunFigures} run=${run} tree=${tree} />
      ${run.calls ? html`
        ${answer}${steps}
        <div class="split">${input}<div class="stack">${about}</div></div>` : html`
        <div class="split">
          <div class="stack">
            ${answer}${input}
            <${Card} title="Transcript" aside=${html`<${SessionLink} run=${run} />`}>
              ${run.messages.length
                ? html`<${Transcript} messages=${run.messages} agent=${run.agent} run=${run} draft=${isWriting ? draft : null} />`
                : html`<p class="quiet">No message has been sent to a model.</p>`}
            <//>
          </div>
          <div class="stack beside">${steps}${about}</div>
        </div>`}
      ${forking?.at && html`<${Fork} run=${run} at=${forking.at} onClose=${() => setForking({})} />`}
    </div>`;
}

/** It is read once, and only if somebody asks. */
function LargeValue({ id, title, name, card }) {
  const [isAsked, setAsked] = useState(false);
  const read = useRead(isAsked && path`runs/${id}/overview`, { large_values: true }, { every: () => null });
  if (read.data) return card(title, name === "input" ? read.data.input : read.data.outcome.output);
  return html`
    <${Card} title=${title}>
      ${isAsked ? html`<${Unread} read=${read} />` : html`
        <p class="body">It is large. <${Button} kind="link" onClick=${() => setAsked(true)}>Show the ${title.toLowerCase()}<//></p>`}
    <//>`;
}

function Cancel({ run, onDone }) {
  const { api, can } = useVisit();
  const [isAsking, setAsking] = useState(false);
  async function act() {
    const { cancelled } = await api.send("POST", path`runs/${run.id}/cancel`);
    toast(cancelled ? "The run is told to end." : "The run had ended already.");
    onDone();
  }
  return html`
    ${!run.outcome && !run.is_ending && can("submit") && html`
      <${Button} kind="wary" icon="cross" onClick=${() => setAsking(true)}>Cancel run<//>`}
    ${isAsking && html`
      <${Dialog} title="Cancel this run?" verb="Cancel run" dismiss="Keep it going" tone="danger" act=${act}
        lead="It and its delegates start nothing new. A write that is under way is finished first."
        onClose=${() => setAsking(false)} />`}`;
}

function Alerts({ run, tree, onChange }) {
  const error = run.outcome?.error;
  return html`
    <div class="stack">
      ${error && html`<${Notice} tone=${toneOf(run.status)} title=${error.code}>
        <${Prose} text=${error.message} />
        ${run.traceback && html`<details class="fold"><summary>Traceback</summary><${Prose} text=${run.traceback} code whole /></details>`}
      <//>`}
      <${Lineage} run=${run} />
      <${UnreadSteering} run=${run} />
      ${run.is_ending && html`
        <${Notice} tone="warn" title="This run is ending"><p>It starts nothing new, and waits for what is under way.</p><//>`}
      ${!run.outcome && html`<${MissingWorkers} runs=${tree} />`}
      <${Waits} run=${run} tree=${tree} onChange=${onChange} />
    </div>`;
}

function RunFigures({ run, tree }) {
  const steps = tree.flatMap((one) => one.steps ?? []);
  const [models, tools] = ["model", "tool"].map((kind) => steps.filter((step) => step.kind === kind).length);
  const byCode = sum(tree.map((one) => one.calls?.total ?? 0));
  const makers = [!run.calls && `${count(models)} to models, ${count(tools)} to tools`, (run.calls || byCode > 0) && `${count(byCode)} by ${run.calls ? "its code" : "workflows"}`];
  const end = run.ended_at ? Date.parse(run.ended_at) : !run.outcome && Date.now();
  const unconfirmed = run.calls ? run.outcome?.unconfirmed_micros : sum(steps.filter((step) => step.unconfirmed).map((step) => step.cost_micros));
  const budgets = run.budgets.length ? spelt(run.budgets.join(", ")) : `no named budget${run.tenant ? " of its own" : ""}`;
  const [all, out] = [tokens(run.usage), run.usage.output_tokens];
  const cost = html`<span title=${exactDollars(run.cost_micros)}>${dollars(run.cost_micros)}</span>`;
  return html`<${Figures} rows=${[
    ["Cost", cost, unconfirmed ? `${dollars(unconfirmed)} unconfirmed` : budgets],
    ["Tokens", count(all), `${count(all - out)} in, ${count(out)} out`],
    ["Calls", count(models + tools + byCode), makers.filter(Boolean).join(", ")],
    ["Duration", end ? duration(end - Date.parse(run.created_at)) : "…", html`submitted <${When} at=${run.created_at} />`],
  ]} />`;
}
