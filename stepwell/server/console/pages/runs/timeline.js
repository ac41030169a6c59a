// The spans of a run and of its children, as bars along one clock.

import { count, dollars, duration, tokens, words } from "../../core/format.js";
import { html, useMemo, useState } from "../../core/view.js";
import { isSummary } from "../../parts/calls.js";
import { Icon } from "../../parts/icons.js";
import { spelt } from "../../parts/values.js";
import { Button, RunLink, toneOf } from "../../parts/widgets.js";
import { ForkHere } from "./restarts.js";
import { scaleFor, spansOf } from "./spans.js";

const ROWS_AT_ONCE = 200;

/** With `onFork`, one of the run's own steps is being picked. */
export function Timeline({ run, pauses, onFork }) {
  const [most, setMost] = useState(ROWS_AT_ONCE);
  const [spans, { place, isCut }] = useMemo(() => {
    const all = spansOf(run, Date.now(), pauses);
    return [all, scaleFor(all)];
  }, [run, pauses]);
  if (!spans.length) return html`<p class="quiet">${run.outcome ? "It ended before its first step." : "No step has started yet."}</p>`;
  return html`
    <ol class="timeline">
      ${spans.slice(0, most).map((span) => html`<${Row} span=${span} from=${place(span.start)} to=${place(span.end)} onFork=${onFork} />`)}
    </ol>
    ${spans.length > most && html`
      <p class="footnote">
        <${Button} kind="link" onClick=${() => setMost(2 * most)}>Show more of the other ${count(spans.length - most)}<//>
      </p>`}
    ${isCut && html`<p class="footnote">Long waits are drawn shorter than they were.</p>`}`;
}

function Row({ span, from, to, onFork }) {
  const isRemarkable = !span.isLive && !["ok", "succeeded", "waiting"].includes(span.status);
  const remark = span.error ?? (isRemarkable && words(span.status));
  const used = span.usage && tokens(span.usage);
  return html`
    <li class="${span.kind} ${toneOf(span.status)} ${span.isLive ? "live" : ""}">
      <div class="step" style=${{ paddingLeft: `${span.depth * 16}px` }} title=${span.name}>
        <${Icon} name=${span.kind === "idle" ? "wait" : span.kind} />
        <span class="name">${span.child_run_id ? html`<${RunLink} id=${span.child_run_id}>${span.name}<//>` : spelt(span.name)}</span>
      </div>
      <div class="track" title=${used ? `${count(used)} tokens` : undefined}>
        <span class="bar" style=${{ left: `min(${from * 100}%, 100% - 4px)`, width: `${(to - from) * 100}%` }} />
      </div>
      <span class="took">${duration(span.end - span.start)}</span>
      <span class="charge" title=${span.unconfirmed ? "Its cost is unknown, so its ceiling was charged" : undefined}>
        ${span.cost_micros > 0 && `${span.unconfirmed ? "≤ " : ""}${dollars(span.cost_micros)}`}
      </span>
      ${remark && html`<p class="remark">${spelt(remark)}</p>`}
      ${onFork && span.id && span.depth === 0 && !isSummary(span) && html`<${ForkHere} step=${span.id} name=${span.name} onFork=${onFork} />`}
    </li>`;
}
