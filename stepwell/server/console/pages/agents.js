import { get } from "../api.js";
import { h } from "../dom.js";
import { count, duration, exactDollars } from "../format.js";
import { icon } from "../icons.js";
import { newRun } from "../new-run.js";
import { asJson, prose } from "../values.js";
import { address, badge, button, empty, facts, heading, pager } from "../widgets.js";

const EFFECTS = { none: "No effects", read: "Reads", write: "Writes", host: "Host access" };

function limit([name, amount]) {
  if (name === "max_cost_micros") return [name, exactDollars(amount)];
  return [name, ["max_duration", "approval_timeout"].includes(name) ? duration(amount * 1000) : count(amount)];
}

const chips = (names) => names.length > 0 && h("span.chips", names.map((name) => h("code", name)));

const tool = ({ name, description, effects }) => h("li",
  h("div.line", icon("tool"), h("code", name), badge(effects ?? "undeclared", EFFECTS[effects])),
  h("div.lead", prose(description)));

export function agentsPage(view) {
  let list;

  async function load() {
    list = await get("agents", { cursor: view.query.cursor, limit: 50 });
  }

  const entry = (agent) => h("li.agent", { "data-key": agent.name },
    h("div.line", h("h2", agent.name), h("span.lead", `version ${agent.version}`)),
    h("div.lead", prose(agent.description)),
    facts([
      [agent.models.length > 1 ? "Model, then fallbacks" : "Model", chips(agent.models)],
      ["Delegates to", chips(agent.delegates)],
      ["Sessions", agent.session_scope === "user" ? "One user's" : "Shared"],
    ]),
    agent.tools.length > 0 && h("ul.tools", { "aria-label": "Tools" }, agent.tools.map(tool)),
    h("details.fold", h("summary", "Permissions, limits and schemas"),
      facts([
        ["Permissions that it needs", chips(agent.grants)],
        ...Object.entries(agent.limits).map(limit),
        ["Input", prose(asJson(agent.input_schema), { code: true })],
        ["Output", prose(asJson(agent.output_schema), { code: true })],
      ], "facts.stack")),
    h("div.actions",
      h("a.button", { href: address("runs", { agent: agent.name }) }, icon("runs"), "Runs"),
      view.can("submit") && button("New run", () => newRun(list.items, agent.name), "plain", "plus")));

  const render = () => [
    heading("Agents", "As the workers last published them."),
    list.items.length
      ? h("ul.grid", list.items.map(entry))
      : h("div.card", empty("agents", "No agents yet", "They appear when a worker starts: ", h("code", "stepwell worker"))),
    pager("agents", view.query, list.next),
  ];

  return { title: "Agents", load, render };
}
