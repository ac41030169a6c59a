import { get, getAll, path } from "../api.js";
import { h } from "../dom.js";
import { count, dollars, tokens, words } from "../format.js";
import { newRun } from "../new-run.js";
import { spelt } from "../values.js";
import { address, agentFilter, badge, button, empty, heading, pager, runLink, table, when } from "../widgets.js";

const PAGE_SIZE = 50;
const COLUMNS = [
  ["Agent", "main", (run) => [runLink(run.id, run.agent), run.parent_run_id && h("small.child", "delegate")]],
  ["Status", "", (run) => badge(run.status)],
  ["Run", "extra dim", (run) => h("code", run.id)],
  ["User", "extra clip", (run) => run.user_id && spelt(run.user_id)],
  ["Tokens", "extra number", (run) => count(tokens(run.usage))],
  ["Cost", "number", (run) => dollars(run.cost_micros)],
  ["Submitted", "number dim", (run) => when(run.created_at)],
];

export function runsPage(view) {
  const { query } = view;
  let agents, list;

  async function load() {
    [agents, list] = await Promise.all([
      agents?.length ? agents : getAll("agents"),
      get("runs", { ...query, limit: PAGE_SIZE }),
    ]);
  }

  function statuses() {
    const counts = Object.entries(view.known.fleet.runs);
    const total = counts.reduce((sum, [, number]) => sum + number, 0);
    // The counts are the whole fleet's, so they would mislead under a filter.
    return h("nav.tabs", { "aria-label": "Status" }, [[undefined, total], ...counts].map(([status, number]) =>
      h("a", { href: address("runs", { agent: query.agent, status }), "aria-current": status === query.status && "true" },
        words(status ?? "all"), !query.agent && number > 0 && h("span", count(number)))));
  }

  function find(event) {
    event.preventDefault();
    location.hash = path`#/runs/${event.target.elements.run.value.trim()}`;
  }

  const nothing = () => (Object.keys(query).length
    ? empty("runs", "No run matches", h("a", { href: "#/runs" }, "Show all runs"))
    : empty("runs", "No runs yet", "Submit one with ", h("code", "stepwell submit"), " or ", h("code", "POST /v1/runs"), "."));

  const render = () => [
    heading("Runs", "Newest first, delegates included.",
      h("form", { onsubmit: find },
        h("input", { type: "search", name: "run", required: true, placeholder: "Run id", "aria-label": "Go to a run by its id" })),
      agentFilter("runs", query, agents),
      view.can("submit") && agents.length > 0 && button("New run", () => newRun(agents, query.agent), "primary", "plus")),
    statuses(),
    h("div.card.runs", list.items.length
      ? table(COLUMNS, list.items, { key: (run) => run.id, link: (run) => `#/runs/${run.id}` })
      : nothing()),
    pager("runs", query, list.next),
  ];

  return { title: "Runs", load, render };
}
