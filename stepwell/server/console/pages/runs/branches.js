// A workflow's calls, branch by branch along one clock. The server filters and pages them.

import { count, dollars, duration, plural, sum, words } from "../../core/format.js";
import { address, route } from "../../core/route.js";
import { html, useMemo, useState } from "../../core/view.js";
import { Awaiting, awaitedThing } from "../../parts/awaited.js";
import { Icon } from "../../parts/icons.js";
import { StatusTabs } from "../../parts/lists.js";
import { Transcript } from "../../parts/transcript.js";
import { spelt } from "../../parts/values.js";
import { Badge, Card, toneOf, Unread } from "../../parts/widgets.js";
import { treeOf, useOverview } from "./overview.js";
import { ForkHere } from "./restarts.js";
import { scaleFor } from "./spans.js";
import { Waits } from "./waits.js";

const CALLS_A_PAGE = 50;

function showing(changes) {
  const { id, query } = route.value;
  return address(`runs/${id}`, { ...query, offset: null, ...changes });
}

/** `run` may be an earlier reply, while `read` is on its way. With `onFork`, a call is being picked. */
export function Branches({ run, read, query, onFork }) {
  const { counts, total, branches } = run.calls;
  const present = Object.entries(counts).filter(([state, number]) => number > 0 || state === query.state);
  const aside = query.branch
    ? html`<small>Branch ${query.branch} · <a href=${showing({ branch: null })}>Show all branches</a></small>`
    : html`<small>${plural(total, "call")} in ${count(branches)} ${branches === 1 ? "branch" : "branches"}</small>`;
  return html`
    <${Card} title="Timeline" aside=${aside}>
      ${total > 0 && html`
        <${StatusTabs} counts=${present} all=${sum(Object.values(counts))} chosen=${query.state} linkTo=${(state) => showing({ state })} />`}
      ${read.data ? html`<${Rows} run=${run} onFork=${onFork} onChange=${read.refresh} />` : html`<${Unread} read=${read} />`}
    <//>`;
}

function spanOf(call, now) {
  if (!call.started_at) return null;
  const start = Date.parse(call.started_at);
  const kind = call.awaited || ["waiting", "queued"].includes(call.state) ? "wait" : "tool";
  return { kind, start, end: Math.max(start, call.ended_at ? Date.parse(call.ended_at) : now) };
}

function Rows({ run, onFork, onChange }) {
  const { items, total, offset, matching } = run.calls;
  const [spans, { place, isCut }] = useMemo(() => {
    const now = run.ended_at ? Date.parse(run.ended_at) : Date.now();
    const all = new Map(items.map((call) => [call, spanOf(call, now)]));
    return [all, scaleFor([...all.values()].filter(Boolean))];
  }, [run]);
  if (!items.length) return html`<p class="quiet">${total ? "No call matches." : "It has made no call."}</p>`;
  const pageLink = (to, ...label) => html`<a class="button" href=${showing({ offset: to || null })}>${label}</a>`;
  return html`
    <ol class="branches">
      ${[...Map.groupBy(items, (call) => call.branch)].map(([branch, calls]) => html`
        <li key=${branch}>
          <h3>${branch ? html`<a href=${showing({ branch, state: null })}>Branch ${branch}</a>` : "Main"}</h3>
          <ol class="timeline">
            ${calls.map((call) => html`
              <${Row} key=${call.step} run=${run} call=${call} span=${spans.get(call)} place=${place} onFork=${onFork} onChange=${onChange} />`)}
          </ol>
        </li>`)}
    </ol>
    ${isCut && html`<p class="footnote">Long waits are drawn shorter than they were.</p>`}
    ${matching > items.length && html`
      <nav class="pager" aria-label="Pages">
        <small>${count(offset + 1)} to ${count(offset + items.length)} of ${count(matching)}</small>
        ${offset > 0 && pageLink(Math.max(0, offset - CALLS_A_PAGE), html`<${Icon} name="back" />`, "Previous")}
        ${offset + items.length < matching && pageLink(offset + CALLS_A_PAGE, "Next", html`<${Icon} name="forward" />`)}
      </nav>`}`;
}

function nameOf({ kind, name, awaited, result }) {
  if (kind !== "wait") return name;
  return awaited ? `${result === null ? "Waiting" : "Waited"} for ${awaitedThing(awaited)}` : "Wait";
}

function Row({ run, call, span, place, onFork, onChange }) {
  const [isOpen, setOpen] = useState(false);
  const { state, awaited, result } = call;
  const [name, isLive] = [nameOf(call), result === null && !run.outcome];
  const bar = span && { left: `min(${place(span.start) * 100}%, 100% - 4px)`, width: `${(place(span.end) - place(span.start)) * 100}%` };
  return html`
    <li class="${call.kind} ${toneOf(state)} ${isLive ? "live" : ""}">
      <button type="button" class="step" aria-expanded=${isOpen} title=${name} onClick=${() => setOpen(!isOpen)}>
        <${Icon} name=${call.kind} /><span class="name">${spelt(name)}</span>
        ${call.kind !== "wait" && call.arguments !== "{}" && html`<small>${spelt(call.arguments)}</small>`}
      </button>
      ${call.is_inherited
        ? html`<small class="earlier">in the earlier run</small>`
        : html`<div class="track">${bar && html`<span class="bar" style=${bar} />`}</div>`}
      <span class="took">${[span && duration(span.end - span.start), call.cost_micros > 0 && dollars(call.cost_micros)].filter(Boolean).join(" · ")}</span>
      <${Badge} status=${state}>${words(state)}<//>
      ${isLive && awaited && (call.kind !== "wait" || awaited.id) && html`
        <p class="remark">
          <${Awaiting} one=${awaited} />
          ${awaited.id && html` · <a href=${address(`approvals/${awaited.id}`, { run_id: run.id })}>Review</a>`}
        </p>`}
      ${result && ["failed", "in_doubt", "unfinished"].includes(state) && html`<p class="remark">${spelt(result)}</p>`}
      ${onFork && html`<${ForkHere} step=${call.step} name=${name} onFork=${onFork} />`}
      ${isOpen && html`<${InFull} id=${run.id} call=${call} onChange=${onChange} />`}
    </li>`;
}

function InFull({ id, call, onChange }) {
  const read = useOverview(id, { step: call.step });
  const run = read.data;
  function refresh() {
    read.refresh();
    onChange();
  }
  return html`
    <div class="in-full stack">
      ${run ? html`
        <${Waits} run=${run} tree=${treeOf(run)} onChange=${refresh} />
        <${Transcript} messages=${run.messages} agent=${run.agent} run=${run} />` : html`<${Unread} read=${read} />`}
    </div>`;
}
