// A run's steps, its waits for people and its children's steps, as bars along one clock.

import { h } from "./dom.js";
import { count, dollars, duration, tokens, words } from "./format.js";
import { icon } from "./icons.js";
import { verdict } from "./transcript.js";
import { spelt } from "./values.js";
import { runLink, toneOf } from "./widgets.js";

const MOST_ROWS = 500;

/** `requests` are the tree's `approval.requested` events. */
function rowsOf(run, requests, depth) {
  const waits = requests.filter(({ data }) => data.run_id === run.id).map(({ data, at }) => {
    const decision = run.decisions.find((one) => one.approval_id === data.id);
    const name = decision ? verdict(decision) : `Waiting on ${data.tool}`;
    return { kind: "wait", name, status: "waiting", started_at: at, ended_at: decision?.at };
  });
  return [...run.steps, ...waits]
    .map((step) => ({ ...step, depth, start: Date.parse(step.started_at) }))
    .map((row) => ({ ...row, end: Math.max(row.start, row.ended_at ? Date.parse(row.ended_at) : Date.now()) }))
    .sort((one, other) => one.start - other.start)
    .flatMap((row) => {
      const child = run.children.find(({ id }) => id === row.child_run_id);
      return child ? [{ ...row, cost_micros: child.cost_micros }, ...rowsOf(child, requests, depth + 1)] : [row];
    });
}

/** Map moments to places from 0 to 1. An hour's wait would flatten every call, so it is cut short. */
function scaleFor(rows) {
  const moments = [...new Set(rows.flatMap(({ start, end }) => [start, end]))].sort((a, b) => a - b);
  const calls = rows.filter(({ kind }) => kind === "model" || kind === "tool");
  const spans = moments.slice(1).map((end, at) => ({
    length: end - moments[at],
    isBusy: calls.some((call) => call.start < end && call.end >= end),
  }));
  const longestIdle = Math.max(50, spans.reduce((sum, span) => sum + span.length * span.isBusy, 0) / 3);
  const places = [0];
  for (const { length, isBusy } of spans) places.push(places.at(-1) + (isBusy ? length : Math.min(length, longestIdle)));
  return {
    place: (moment) => places[moments.indexOf(moment)] / (places.at(-1) || 1),
    isCut: spans.some(({ length, isBusy }) => !isBusy && length > longestIdle),
  };
}

export function timeline(run, requests) {
  const all = rowsOf(run, requests, 0);
  if (!all.length) return h("p.quiet", run.outcome ? "It ended before its first step." : "No step has started yet.");
  const rows = all.slice(0, MOST_ROWS);
  const { place, isCut } = scaleFor(rows);
  return [
    h("ol.timeline", rows.map((row) => line(row, place(row.start), place(row.end)))),
    all.length > rows.length && h("p.footnote", `${count(all.length - rows.length)} more steps are on the children's pages.`),
    isCut && h("p.footnote", "Long waits are drawn shorter than they were."),
  ];
}

function line(row, from, to) {
  const tone = toneOf(row.status);
  const isRemarkable = !["ok", "succeeded", "waiting"].includes(row.status);
  const used = row.usage && tokens(row.usage);
  return h(`li.${row.kind}.${tone}`, { "data-live": !row.ended_at },
    h("div.step", { style: { paddingLeft: `${row.depth * 16}px` }, title: row.name },
      icon(row.kind),
      h("span.name", row.child_run_id ? runLink(row.child_run_id, row.name) : spelt(row.name))),
    h("div.track", { title: used ? `${count(used)} tokens` : null },
      h("span.bar", { style: { left: `min(${from * 100}%, 100% - 4px)`, width: `${(to - from) * 100}%` } })),
    h("span.took", duration(row.end - row.start)),
    h("span.cost", { title: row.unconfirmed && "Its cost is unknown, so its ceiling was charged" },
      row.cost_micros > 0 && `${row.unconfirmed ? "≤ " : ""}${dollars(row.cost_micros)}`),
    isRemarkable && row.ended_at && h("p.remark", spelt(row.error ?? words(row.status))));
}
