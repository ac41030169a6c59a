import { get, path, send } from "../api.js";
import { ask, field } from "../dialogs.js";
import { h } from "../dom.js";
import { dollars, exactDollars, parseDollars } from "../format.js";
import { spelt } from "../values.js";
import { badge, button, empty, heading, pager, select, toast } from "../widgets.js";

const PERIODS = [["", "Never"], ["day", "Every day, at midnight UTC"], ["month", "Every month, on the 1st (UTC)"]];
const SPANS = { day: "today", month: "this month" };
const NEARLY = 0.8;

export function budgetsPage(view) {
  let list;

  async function load() {
    list = await get("budgets", { cursor: view.query.cursor, limit: 50 });
  }

  function edit(budget) {
    const name = h("input", { required: true, value: budget?.name, disabled: Boolean(budget), placeholder: "tenant:acme" });
    const limit = h("input", { required: true, inputmode: "decimal", value: budget && exactDollars(budget.limit_micros).slice(1) });
    const period = select({}, PERIODS, budget?.period);
    ask({
      title: budget ? "Change budget" : "New budget",
      lead: "It holds at once, across all workers. What a budget has spent stays.",
      body: [field("Name", name), field("Limit, in US dollars", limit), field("Starts afresh", period)],
      verb: "Save",
      async act() {
        const route = path`budgets/${budget?.name ?? name.value.trim()}`;
        const terms = { limit_micros: parseDollars(limit.value), period: period.value || null };
        if (!budget && await get(route).catch(() => null)) throw new Error("A budget has this name already. Change it in the list.");
        await send("PUT", route, terms);
        toast("The budget is saved.");
        view.refresh();
      },
    });
  }

  function row(budget) {
    const { limit_micros: limit, spent_micros: spent, reserved_micros: reserved } = budget;
    const width = (micros) => ({ width: `${(100 * micros) / Math.max(limit, spent + reserved, 1)}%` });
    const tone = spent >= limit ? "bad" : spent + reserved >= NEARLY * limit ? "warn" : "accent";
    const amounts = `${dollars(spent)} spent and ${dollars(reserved)} reserved, of ${exactDollars(limit)}`;
    return h(`li.budget.${tone}`, { "data-key": budget.name },
      h("div.line",
        h("h2", spelt(budget.name)),
        { bad: badge("failed", "Used up"), warn: badge("waiting", "Running low") }[tone],
        h("p.amount", h("strong", dollars(spent)), ` of ${exactDollars(limit)} ${SPANS[budget.period] ?? "in all"}`)),
      h("div.meter", { role: "img", "aria-label": amounts },
        h("span.spent", { style: width(spent) }), h("span.reserved", { style: width(reserved) })),
      h("div.line.legend",
        h("span", h("i.spent"), `${dollars(spent)} spent`),
        h("span", h("i.reserved"), `${dollars(reserved)} reserved`),
        h("span", h("i"), `${dollars(Math.max(0, limit - spent - reserved))} left`),
        view.can("admin") && button("Change", () => edit(budget), "link")));
  }

  const render = () => [
    heading("Budgets", "Money is reserved before each call, and settled after it.",
      view.can("admin") && button("New budget", () => edit(), "primary", "plus")),
    list.items.length
      ? h("ul.grid", list.items.map(row))
      : h("div.card", empty("budgets", "No budgets yet", "A budget caps what all the runs that name it may spend.")),
    pager("budgets", view.query, list.next),
  ];

  return { title: "Budgets", load, render };
}
