// One run, live.

import { path } from "../../core/api.js";
import { count, dollars, duration, exactDollars, sum, tokens } from "../../core/format.js";
import { useVisit } from "../../core/identity.js";
import { REFRESH_MS, useRead } from "../../core/reading.js";
import { address, go, usePage } from "../../core/route.js";
import { html, useEffect, useState } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { toast } from "../../parts/toasts.js";
import { FilesIn } from "../../parts/files.js";
import { Transcript } from "../../parts/transcript.js";
import { Prose, spelt, Value } from "../../parts/values.js";
import {
  BackLink, Button, Card, Facts, Figures, Heading, Notice, RunLink, runAddress, SessionLink, toneOf, Unread, When,
} from "../../parts/widgets.js";
import { MissingWorkers } from "../../parts/workers.js";
import { useEvents } from "./events.js";
import { RunStatus } from "./list.js";
import { Timeline } from "./timeline.js";
import { Waits } from "./waits.js";

const SHORT_ID = /^run_[0-9a-f]{4,19}$/;

const treeOf = (run) => [run, ...run.children.flatMap(treeOf)];

export function RunPage({ id }) {
  const isShort = SHORT_ID.test(id);
  const read = useRead(isShort ? null : path`runs/${id}`, {}, { every: ({ outcome }) => (outcome ? null : REFRESH_MS) });
  const run = read.data;
  const { draft, endedAt, pauses } = useEvents(run?.id, read.refresh);
  usePage(run?.agent ?? "Run", Boolean(run));
  useEffect(() => {
    if (isShort) go(address("runs", { id }), { replace: true });
  }, []);
  if (!run) return html`<${Unread} read=${read} />`;

  const tree = treeOf(run);
  const isWriting = run.steps.some((step) => step.kind === "model" && !step.ended_at);
  const back = run.parent_run_id
    ? html`<${BackLink} href=${runAddress(run.parent_run_id)}>Parent run<//>`
    : html`<${BackLink} href=${address("runs")}>Runs<//>`;
  const details = [
    ["Run", html`<code>${run.id}</code>`],
    ["Version", run.version],
    ["User", run.user_id && html`<a href=${address("runs", { user_id: run.user_id })}>${spelt(run.user_id)}</a>`],
    ["Session", run.session_id && spelt(run.session_id)],
    ["Schedule", run.schedule && html`<a href=${address("schedules")}>${spelt(run.schedule)}</a>`],
    ["Parent", run.parent_run_id && html`<${RunLink} id=${run.parent_run_id} />`],
    ["Root", run.root_run_id !== (run.parent_run_id ?? run.id) && html`<${RunLink} id=${run.root_run_id} />`],
  ];
  const valueCard = (title, value) => html`
    <${Card} title=${title}><div class="body stack"><${Value} of=${value} /><${FilesIn} value=${value} run=${run.id} /></div><//>`;
  return html`
    <div class="run stack">
      <${Heading} title=${run.agent} back=${back} badge=${html`<${RunStatus} run=${run} />`}>
        <${Cancel} run=${run} onDone=${read.refresh} />
      <//>
      <${Alerts} run=${run} tree=${tree} onChange=${read.refresh} />
      <${RunFigures} run=${run} tree=${tree} endedAt=${endedAt} />
      <div class="split">
        <div class="stack">
          ${run.status === "succeeded" && valueCard("Answer", run.outcome.output)}
          ${!run.messages.length && run.input != null && valueCard("Input", run.input)}
          <${Card} title="Transcript" aside=${html`<${SessionLink} run=${run} />`}>
            ${run.messages.length
              ? html`<${Transcript} messages=${run.messages} agent=${run.agent} run=${run} draft=${isWriting ? draft : null} />`
              : html`<p class="quiet">No message has been sent to a model.</p>`}
          <//>
        </div>
        <div class="stack beside">
          <${Card} title="Timeline"><${Timeline} run=${run} pauses=${pauses} /><//>
          <${Card} title="Details"><div class="body"><${Facts} pairs=${details} /></div><//>
        </div>
      </div>
    </div>`;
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
      ${error && html`<${Notice} tone=${toneOf(run.status)} title=${error.code}><${Prose} text=${error.message} /><//>`}
      ${run.is_ending && html`
        <${Notice} tone="warn" title="This run is ending"><p>It starts nothing new, and waits for what is under way.</p><//>`}
      ${!run.outcome && html`<${MissingWorkers} runs=${tree} />`}
      <${Waits} run=${run} tree=${tree} onChange=${onChange} />
    </div>`;
}

function RunFigures({ run, tree, endedAt }) {
  const steps = tree.flatMap((one) => one.steps);
  const [models, tools] = ["model", "tool"].map((kind) => steps.filter((step) => step.kind === kind).length);
  const end = endedAt ? Date.parse(endedAt) : !run.outcome && Date.now();
  const unconfirmed = sum(steps.filter((step) => step.unconfirmed).map((step) => step.cost_micros));
  const budgets = run.budgets.length ? spelt(run.budgets.join(", ")) : "no named budget";
  const [all, out] = [tokens(run.usage), run.usage.output_tokens];
  const cost = html`<span title=${exactDollars(run.cost_micros)}>${dollars(run.cost_micros)}</span>`;
  return html`<${Figures} rows=${[
    ["Cost", cost, unconfirmed ? `${dollars(unconfirmed)} unconfirmed` : budgets],
    ["Tokens", count(all), `${count(all - out)} in, ${count(out)} out`],
    ["Calls", count(models + tools), `${count(models)} to models, ${count(tools)} to tools`],
    ["Duration", end ? duration(end - Date.parse(run.created_at)) : "…", html`submitted <${When} at=${run.created_at} />`],
  ]} />`;
}
