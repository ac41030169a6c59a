// Where a run's time went: its steps, its waits and pauses, and the time in which it had none.

import { awaitedThing } from "../../parts/awaited.js";
import { isSummary, statusOf, stepOf, verdict } from "../../parts/calls.js";

// Anything shorter is only a step's way to a worker.
const LEAST_IDLE_MS = 300;

const byStart = (one, other) => one.start - other.start;

/** A request is listed when a model asks for its call, or when the last try or decision on it ends. */
function waitsForPeople(run, steps, now) {
  const tries = Map.groupBy(steps, (step) => step.id);
  const replies = steps.filter((step) => step.kind === "model");
  const tools = new Map(run.messages.flatMap((message) => message.calls.map((call) => [stepOf(call.id), call.name])));
  const lastDecided = new Map();
  // A question is a step already.
  const asked = new Map(steps.filter((step) => step.kind === "wait").map((step) => [step.id, step.start]));
  const isQuestion = (one) => asked.get(stepOf(one.approval_id)) <= (one.at ? Date.parse(one.at) : Infinity);
  const requests = [...run.decisions, ...run.pending_approvals.map((id) => ({ approval_id: id }))];
  return requests.filter((one) => !isQuestion(one)).map((one) => {
    const [call, end] = [stepOf(one.approval_id), one.at ? Date.parse(one.at) : now];
    // A call that is refused ends with its decision, without having started.
    const hasEnded = (step) => !step.isLive && step.end <= end && step.start < end;
    const earlier = [replies.findLast(hasEnded), tries.get(call)?.findLast(hasEnded)];
    const start = Math.max(Date.parse(run.created_at), lastDecided.get(call) ?? 0, ...earlier.map((step) => step?.end ?? 0));
    lastDecided.set(call, end);
    const name = one.at ? verdict(one) : `Waiting on ${tools.get(call) ?? "a person"}`;
    return { kind: "wait", name, status: "waiting", start, end: Math.max(start, end), isLive: !one.at };
  });
}

/** `pauses` come from the run's events. A delegate's are on its own page. */
function pausesForMoney(pauses, now) {
  return pauses.map(({ budget, from, to }) => {
    const start = Date.parse(from);
    const end = Math.max(start, to ? Date.parse(to) : now);
    return { kind: "wait", name: `Paused by the budget ${budget}`, status: "waiting", start, end, isLive: !to };
  });
}

function spanOf(step, now) {
  const start = Date.parse(step.started_at);
  const span = { ...step, start, end: Math.max(start, step.ended_at ? Date.parse(step.ended_at) : now), isLive: !step.ended_at };
  if (isSummary(step)) return { ...span, name: `Summary by ${step.name}` };
  if (!step.awaited) return span;
  const name = `${span.isLive ? "Waiting" : "Waited"} for ${awaitedThing(step.awaited)}`;
  // The error is that of a refusal, and is old news once the wait is over.
  return { ...span, name, status: statusOf(step), error: span.isLive ? step.error : null };
}

function idleTimes(run, spans, now) {
  const idle = [];
  let [busyUntil, last] = [Date.parse(run.created_at), null];
  function add(end, next) {
    if (end - busyUntil < LEAST_IDLE_MS) return;
    const isRetry = last && (last.status === "retrying" || (last.kind === "model" && last.status === "error"));
    const name = !last ? "Waiting to start" : isRetry ? "Waiting to retry" : "Waiting to go on";
    const error = !next && run.held_up_by.length ? `It waits for ${run.held_up_by.join(", and ")}.` : null;
    idle.push({ kind: "idle", name, status: "waiting", start: busyUntil, end, isLive: !next, error });
  }
  for (const span of spans) {
    add(span.start, span);
    if (span.end >= busyUntil) [busyUntil, last] = [span.end, span];
  }
  if (!run.outcome) add(now, null);
  return idle;
}

/** The spans of a run, each child's after the step that started it. Times are in ms. */
export function spansOf(run, now, pauses, depth = 0) {
  const steps = run.steps.map((step) => spanOf(step, now));
  const busy = [...steps, ...waitsForPeople(run, steps, now), ...pausesForMoney(pauses, now)].sort(byStart);
  const children = new Map(run.children.map((child) => [child.id, child]));
  return [...busy, ...idleTimes(run, busy, now)].sort(byStart).flatMap((span) => {
    const child = children.get(span.child_run_id);
    // A workflow's calls are on its own page.
    const within = child && !child.is_workflow ? spansOf(child, now, [], depth + 1) : [];
    return child ? [{ ...span, depth, cost_micros: child.cost_micros }, ...within] : [{ ...span, depth }];
  });
}

/** Map moments to places from 0 to 1. An hour's wait would flatten every call, so it is cut short. */
export function scaleFor(spans) {
  const changes = new Map(spans.flatMap(({ start, end }) => [[start, 0], [end, 0]]));
  for (const { start, end } of spans.filter(({ kind }) => kind === "model" || kind === "tool")) {
    changes.set(start, changes.get(start) + 1).set(end, changes.get(end) - 1);
  }
  const moments = [...changes.keys()].sort((one, other) => one - other);
  let calls = 0;
  const stretches = moments.slice(1).map((end, at) => {
    calls += changes.get(moments[at]);
    return { end, length: end - moments[at], isBusy: calls > 0 };
  });
  const longestIdle = Math.max(50, stretches.reduce((total, one) => total + one.length * one.isBusy, 0) / 3);
  const places = new Map([[moments[0], 0]]);
  let whole = 0;
  for (const { end, length, isBusy } of stretches) {
    whole += isBusy ? length : Math.min(length, longestIdle);
    places.set(end, whole);
  }
  return {
    place: (moment) => places.get(moment) / (whole || 1),
    isCut: stretches.some(({ length, isBusy }) => !isBusy && length > longestIdle),
  };
}
