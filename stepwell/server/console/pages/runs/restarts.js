// Resuming and forking a run, and the links between the runs that come of it.

import { path } from "../../core/api.js";
import { randomId, useDraft, useVisit } from "../../core/identity.js";
import { go } from "../../core/route.js";
import { html, useState } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { blankRestart, RESUMABLE, RestartFields, readRestart } from "../../forms/restart-fields.js";
import { spelt } from "../../parts/values.js";
import { Badge, Button, Card, Notice, RunLink, runAddress, When } from "../../parts/widgets.js";

export function Resume({ run, refresh }) {
  const { api, can } = useVisit();
  const [isAsking, setAsking] = useState(false);
  const [typed, setTyped] = useDraft(`resume ${run.id}`, blankRestart(run.budgets));
  async function act() {
    const { id } = await api.send("POST", path`runs/${run.id}/resume`, readRestart(typed));
    setTyped(null);
    go(runAddress(id));
  }
  // An ended run is not read again by itself, and somebody else may have resumed it.
  function show(isShown) {
    setAsking(isShown);
    refresh();
  }
  const isOffered = RESUMABLE.includes(run.status) && !run.parent_run_id && !run.resumed_as && can("submit");
  return html`
    ${isOffered && html`<${Button} kind="primary" icon="resume" onClick=${() => show(true)}>Resume<//>`}
    ${isAsking && html`
      <${Dialog} title="Resume this run?" verb="Resume run" act=${act} onClose=${() => show(false)}
        blocked=${run.resumed_as && "This run has been resumed already."}
        lead=${"A new run goes on from where this one ended, under today's code. No finished call is made again, "
          + "and what was spent counts against its limits."}>
        <${RestartFields} values=${typed} onValues=${setTyped} />
      <//>`}`;
}

export const ForkHere = ({ step, name, onFork }) => html`
  <p class="fork-here">
    <${Button} kind="link" icon="fork" aria-label=${`Fork before ${step}`} onClick=${() => onFork({ step, name })}>Fork before this<//>
  </p>`;

export function Fork({ run, at: { step, name }, onClose }) {
  const { api } = useVisit();
  const [blankKey] = useState(randomId);
  // With its key, so that sending again after a lost reply makes no second fork.
  const [typed, setTyped] = useDraft(`fork ${run.id} ${step}`, { ...blankRestart(run.budgets), key: blankKey });
  async function act() {
    const body = { ...readRestart(typed), at: step };
    setTyped(typed);
    const { id } = await api.send("POST", path`runs/${run.id}/fork`, body, { "Idempotency-Key": `console-${typed.key}` });
    setTyped(null);
    go(runAddress(id));
  }
  return html`
    <${Dialog} title="Fork this run?" verb="Fork run" act=${act} onClose=${onClose}
      lead=${["A new run starts from the history before ", html`<code>${spelt(name)}</code>`, ` (${step}), under today's code and in no session.`]}>
      <${Notice} tone="warn" title="Each of its writes needs approval">
        <p>This run may have made the very same calls. Only those declared “none” or “read” go ahead unasked.</p>
      <//>
      <${RestartFields} values=${typed} onValues=${setTyped} />
    <//>`;
}

export function Lineage({ run }) {
  const link = (id) => html`<${RunLink} id=${id} />`;
  return html`
    ${run.resumed_as && html`
      <${Notice} tone="accent" icon="resume" title="This run has been resumed"
        action=${html`<a class="button" href=${runAddress(run.resumed_as)}>Open the resume</a>`} />`}
    ${run.resumed_from && html`<p class="lead lineage">It resumes ${link(run.resumed_from)}, whose cost is counted here.</p>`}
    ${run.forked_from && html`<p class="lead lineage">It is a fork of ${link(run.forked_from)}, so each of its writes needs approval.</p>`}`;
}

export const Forks = ({ run }) => run.forks.length > 0 && html`
  <${Card} title="Forks">
    <ul class="body stack">
      ${run.forks.map((fork) => html`
        <li key=${fork.id} class="line">
          <${RunLink} id=${fork.id} /><${Badge} status=${fork.status} /><small><${When} at=${fork.created_at} /></small>
        </li>`)}
    </ul>
  <//>`;
