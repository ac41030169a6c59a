import { get, getAll, path, send } from "../api.js";
import { ask, field, readJson, textarea } from "../dialogs.js";
import { h, patch } from "../dom.js";
import { count, dollars, tokens, words } from "../format.js";
import { icon } from "../icons.js";
import { asJson, spelt } from "../values.js";
import {
  address, agentFilter, badge, button, empty, heading, pager, runLink, select, table, when,
} from "../widgets.js";

const PAGE_SIZE = 50;
const COLUMNS = [
  ["Agent", "main", (run) => [
    run.parent_run_id && h("span.child", { title: "A delegate of another run" }, icon("delegate")),
    runLink(run.id, run.agent),
  ]],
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
    [agents, list] = await Promise.all([getAll("agents"), get("runs", { ...query, limit: PAGE_SIZE })]);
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
        h("input", { type: "search", name: "run", required: true, placeholder: "Go to a run id", "aria-label": "Run id" })),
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

const BLANKS = { string: "", integer: 0, number: 0, boolean: false, array: [], object: {} };

function blankOf(schema) {
  if (!schema.properties) return schema.default ?? schema.enum?.[0] ?? BLANKS[schema.type] ?? null;
  return Object.fromEntries(Object.entries(schema.properties).map(([name, one]) => [name, blankOf(one)]));
}

export function newRun(agents, chosen) {
  const agent = select({ onchange: showInput }, agents.map(({ name }) => [name, name]), chosen);
  const [user, session, budgets] = [h("input"), h("input"), h("input")];
  const slot = h("div");
  // Sending again after a lost reply must not start a second run.
  const headers = { "Idempotency-Key": `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}` };
  let readInput;

  function showInput() {
    const { input_schema: schema, description } = agents.find(({ name }) => name === agent.value);
    const isText = schema.type === "string";
    const input = textarea(isText ? "" : asJson(blankOf(schema)), { code: !isText, rows: 5 });
    readInput = () => (isText ? input.value : readJson("The input", input.value));
    slot.replaceChildren();
    patch(slot, field(isText ? "Input" : "Input, as JSON", input, description));
  }

  async function act() {
    const { id } = await send("POST", "runs", {
      agent: agent.value,
      input: readInput(),
      user_id: user.value.trim() || null,
      session_id: session.value.trim() || null,
      budgets: budgets.value.split(",").map((name) => name.trim()).filter(Boolean),
    }, { headers });
    location.hash = `#/runs/${id}`;
  }

  showInput();
  const options = h("div.columns", field("User id", user), field("Session id", session), field("Budgets", budgets));
  const body = [field("Agent", agent), slot, options];
  ask({ title: "New run", lead: "It is a real run: it spends money and calls tools.", body, verb: "Submit", act });
}
