// One run, live. Its events say when to read it again, and carry the text that it streams.

import { events, get, path, send } from "../api.js";
import { ask } from "../dialogs.js";
import { h } from "../dom.js";
import { count, duration, exactDollars, plural, tokens } from "../format.js";
import { icon } from "../icons.js";
import { timeline } from "../timeline.js";
import { transcript } from "../transcript.js";
import { prose, spelt, value } from "../values.js";
import { address, badge, button, card, facts, notice, runLink, sessionLink, toneOf, when } from "../widgets.js";

const treeOf = (run) => [run, ...run.children.flatMap(treeOf)];

export function runPage(view) {
  const heard = { number: 0, requests: [], draft: "", endedAt: null };
  let run, listening;

  function hear(event) {
    heard.number = event.number;
    if (event.type === "output.delta") heard.draft += event.data.text;
    if (["model.started", "output.reset", "output.withheld"].includes(event.type)) heard.draft = "";
    if (event.type === "approval.requested") heard.requests.push(event);
    if (event.type === "run.completed") heard.endedAt = event.at;
  }

  async function listen() {
    listening = new AbortController();
    try {
      for await (const batch of events(view.id, heard.number, listening.signal)) {
        batch.forEach(hear);
        if (batch.some((event) => event.type !== "output.delta")) view.refresh();
        view.draw();
      }
    } catch {
      // The next load reports an outage, and goes on from the last event.
    }
    listening = null;
  }

  // A browser has six connections for a server, and tabs out of sight must not hold them all.
  const stopListening = () => listening?.abort();
  view.signal.addEventListener("abort", stopListening);
  document.addEventListener("visibilitychange", stopListening, { signal: view.signal });

  async function load() {
    if (!run?.outcome) run = await get(path`runs/${view.id}`);
    if (!listening && !heard.endedAt && !view.signal.aborted && !document.hidden) listen();
  }

  const cancel = () => ask({
    title: "Cancel this run?",
    lead: "It and its delegates start nothing new. A write that is under way is finished first.",
    verb: "Cancel run",
    dismiss: "Keep it going",
    tone: "danger",
    act: () => send("POST", path`runs/${run.id}/cancel`).then(view.refresh),
  });

  function figures() {
    const { outcome, usage } = run;
    const steps = treeOf(run).flatMap((one) => one.steps);
    const [models, tools] = ["model", "tool"].map((kind) => steps.filter((step) => step.kind === kind).length);
    const end = heard.endedAt ? Date.parse(heard.endedAt) : !outcome && Date.now();
    const figure = (main, note) => [h("strong", main), h("small", note)];
    const unconfirmed = outcome?.unconfirmed_micros > 0 && `${dollars(outcome.unconfirmed_micros)} unconfirmed`;
    return facts([
      ["Cost", figure(exactDollars(run.cost_micros), unconfirmed || (run.budgets.length ? spelt(run.budgets.join(", ")) : "no named budget"))],
      ["Tokens", figure(count(tokens(usage)), `${count(tokens(usage) - usage.output_tokens)} in, ${count(usage.output_tokens)} out`)],
      ["Calls", figure(count(models + tools), `${count(models)} to models, ${count(tools)} to tools`)],
      ["Duration", figure(end ? duration(end - Date.parse(run.created_at)) : "…", ["submitted ", when(run.created_at)])],
    ], "figures");
  }

  function alerts() {
    const error = run.outcome?.error;
    const pending = treeOf(run).flatMap((one) => one.pending_approvals);
    const review = h("a.button.primary", { href: address(`approvals/${pending[0]}`, { run_id: run.id }) }, "Review");
    const isStranded = run.status === "queued" && !view.known.fleet.workers.length;
    return h("div.stack.alerts",
      error && notice(toneOf(run.status), error.code, prose(error.message)),
      pending.length > 0 && notice("warn", `${plural(pending.length, "call")} waiting for a decision`, h("p", "No worker is held meanwhile."), review),
      isStranded && notice("warn", "No worker is running", h("p", "This run starts when one does: ", h("code", "stepwell worker"))));
  }

  function conversation() {
    if (!run.messages.length) return h("p.quiet", "No message has been sent to a model.");
    const isWriting = run.steps.some((step) => step.kind === "model" && !step.ended_at);
    return transcript(run.messages, { agent: run.agent, run, draft: isWriting ? heard.draft : null });
  }

  const details = () => facts([
    ["Run", h("code", run.id)],
    ["Version", run.version],
    ["User", run.user_id && spelt(run.user_id)],
    ["Session", run.session_id && spelt(run.session_id)],
    ["Parent", run.parent_run_id && runLink(run.parent_run_id)],
    ["Root", run.root_run_id !== (run.parent_run_id ?? run.id) && runLink(run.root_run_id)],
  ]);

  const render = () => h("div.run.stack", { "data-key": run.id },
    h("header.heading",
      h("div",
        h("a.back", { href: run.parent_run_id ? `#/runs/${run.parent_run_id}` : "#/runs" }, icon("back"), run.parent_run_id ? "Parent run" : "Runs"),
        h("div.title", h("h1", run.agent), badge(run.status))),
      h("div.actions", !run.outcome && view.can("submit") && button("Cancel run", cancel, "wary", "cross"))),
    alerts(),
    figures(),
    h("div.split",
      h("div.stack",
        run.status === "succeeded" && card("Answer", h("div.body", value(run.outcome.output))),
        !run.messages.length && run.input != null && card("Input", h("div.body", value(run.input))),
        card("Transcript", conversation(), sessionLink(run))),
      h("div.stack.beside",
        card("Timeline", timeline(run, heard.requests)),
        card("Details", h("div.body", details())))));

  return {
    get title() {
      return run?.agent ?? "Run";
    },
    load,
    render,
  };
}
