// The inbox. A refresh never changes which request is open, so a click lands on what was read.

import { get, getAll, path } from "../api.js";
import { decisionButtons } from "../decisions.js";
import { h } from "../dom.js";
import { dollars } from "../format.js";
import { icon } from "../icons.js";
import { isAbout, transcript, verdict } from "../transcript.js";
import { content, gist, prose, spelt, value } from "../values.js";
import {
  address, agentFilter, badge, card, empty, facts, heading, notice, pager, runLink, sessionLink, toneOf, when,
} from "../widgets.js";

const PAGE_SIZE = 50;
const isWide = matchMedia("(min-width: 1000px)");

export function approvalsPage(view) {
  const { query } = view;
  const linkTo = (approval) => address(`approvals/${approval.id}`, query);
  let { id } = view;
  let agents, list, approval, run, decided;

  async function load() {
    [agents, list] = await Promise.all([
      agents?.length ? agents : getAll("agents"),
      get("approvals", { ...query, limit: PAGE_SIZE }),
    ]);
    if (!id && isWide.matches && list.items.length && !view.signal.aborted) {
      id = list.items[0].id;
      history.replaceState(null, "", linkTo({ id }));
    }
    if (!id) return;
    const listed = list.items.find((one) => one.id === id);
    approval = listed ?? approval ?? await get(path`approvals/${id}`).catch(unlessDecided);
    // An approval's id holds its run's.
    run = await get(path`runs/run_${id.split("_")[1]}`);
    decided = run.decisions.find((decision) => decision.approval_id === id) ?? decided;
  }

  function onDecided(decision) {
    decided = decision;
    view.draw();
    view.refresh();
  }

  function onkey(key) {
    const move = { j: 1, k: -1 }[key];
    const target = move && list?.items[Math.max(0, list.items.findIndex((one) => one.id === id) + move)];
    if (!target) return;
    document.querySelector(`.queue [data-key="${target.id}"]`)?.scrollIntoView({ block: "nearest" });
    location.hash = linkTo(target);
  }

  const entry = (one) => h("li", { "data-key": one.id },
    h("a", { href: linkTo(one), "aria-current": one.id === id && "true" },
      h("div.line", h("code", one.tool), one.kind === "doubt" && badge("in_doubt"), when(one.requested_at)),
      h("p.gist", gist(one.input)),
      h("small", one.agent)));

  function footer() {
    if (decided) {
      const next = list.items.find((one) => one.id !== id);
      return h(`footer.decided.${toneOf(decided.action)}`, { "data-key": "decided", role: "status" },
        h("div", h("strong", verdict(decided)), decided.reason && prose(decided.reason)),
        runLink(run.root_run_id, "Follow the run"),
        next && h("a.button", { href: linkTo(next) }, "Next request", icon("forward")));
    }
    return h("footer.actions", view.can("approve")
      ? decisionButtons(approval, onDecided)
      : h("p.lead", "Your token can read this request. Deciding needs the role “approve”."));
  }

  // The API forgets a request once it is decided, and the transcript doesn't.
  const toolName = () => approval?.tool ?? run.messages.flatMap(({ calls }) => calls).find((call) => isAbout(id, call))?.name;
  const purpose = () => agents.find(({ name }) => name === run.agent)?.tools.find(({ name }) => name === toolName())?.description;

  const request = () => h("section.card.request", { "aria-label": "Request" },
    h("header",
      h("div",
        h("p.lead", run.agent, approval?.kind === "doubt" ? " can't tell what came of" : decided ? " asked to call" : " asks to call"),
        h("h2", h("code", toolName())),
        h("p.lead", purpose()?.split("\n")[0])),
      !decided && (approval.kind === "doubt" ? badge("in_doubt") : badge("waiting", "Needs approval"))),
    approval && h("div.body.stack",
      !decided && warnings(approval),
      h("div.input", value(decided?.input ?? approval.input, { whole: true })),
      facts([
        ["Run", runLink(run.id)],
        ["Part of", run.parent_run_id && runLink(run.root_run_id)],
        ["User", run.user_id && spelt(run.user_id)],
        ["Cost so far", dollars(run.cost_micros)],
        ["Asked", when(approval.requested_at)],
        ["Expires", !decided && when(approval.expires_at)],
      ])),
    footer());

  const detail = () => h("div.detail.stack", { "data-key": id },
    h("a.back", { href: address("approvals", query) }, icon("back"), "All requests"),
    request(),
    card("Conversation", transcript(run.messages, { agent: run.agent, run, asked: approval?.call_id }), sessionLink(run)));

  function render() {
    const narrowed = query.run_id && h("a.button", { href: "#/approvals" }, "One run only", icon("cross"));
    const nothing = empty("check", "Nothing is waiting", "Calls that need a person appear here as they come.");
    return h(id ? "div.inbox.opened" : "div.inbox",
      heading("Approvals", "Calls that wait for a person, oldest first.", narrowed, agentFilter("approvals", query, agents)),
      h("div.queue",
        h("div.card", list.items.length ? h("ul", { "aria-label": "Requests" }, list.items.map(entry)) : nothing),
        pager("approvals", query, list.next)),
      id && detail());
  }

  return { title: "Approvals", load, render, onkey };
}

function unlessDecided(error) {
  if (error.status !== 409) throw error;
}

function warnings({ kind, error, late_result: late }) {
  if (kind === "approval") return error && notice("bad", "This call is listed again", prose(error));
  return notice("doubt", "This call may or may not have taken effect", [
    error && prose(error),
    late ? [h("p", "It returned in the end:"), content(late)] : h("p", "Check the system that it touches before you decide."),
  ]);
}
