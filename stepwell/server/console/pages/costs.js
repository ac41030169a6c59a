import { count, dollars, exactDollars, plural, sum, tokens, words } from "../core/format.js";
import { useVisit } from "../core/identity.js";
import { useRead } from "../core/reading.js";
import { address, usePage } from "../core/route.js";
import { html, useState } from "../core/view.js";
import { AgentFilter, ChoiceFilter, DayFilter, dayAfter, Filters, filtered, TenantFilter } from "../parts/lists.js";
import { spelt } from "../parts/values.js";
import { Button, Card, Empty, Figures, Heading, Unread } from "../parts/widgets.js";

const REFRESH_MS = 30_000;
const MOST_DAYS = 366;
const FIRST_BARS = 10;
const MOST_BARS = 200;
const GROUPS = ["model", "agent", "tool", "user", "batch"];
// The filter that the list of runs has for a group.
const RUN_FILTERS = { agent: "agent", user: "user_id" };

const today = () => new Date().toISOString().slice(0, 10);
const dayName = (day) => new Date(day).toLocaleDateString("en-US", { month: "short", day: "numeric", timeZone: "UTC" });

/** Each is [label, first day, last day], in UTC. */
function periods() {
  const [now, first] = [today(), `${today().slice(0, 8)}01`];
  const last = dayAfter(first, -1);
  return [
    ...[7, 30, 90].map((days) => [`${days} days`, dayAfter(now, 1 - days), now]),
    ["This month", first, now],
    ["Last month", `${last.slice(0, 8)}01`, last],
  ];
}

export function Costs({ query }) {
  const to = dayAfter(query.to, 0) ?? today();
  const from = dayAfter(query.from, 0) ?? dayAfter(to, -29) ?? to;
  const length = (Date.parse(to) - Date.parse(from)) / 86_400_000 + 1;
  const asked = { since: from, until: dayAfter(to), tenant: query.tenant, agent: query.agent };
  usePage("Costs", false);
  return html`
    <${Heading} title="Costs" lead="What finished runs spent, by the day on which each ended, in UTC." />
    <${Filters}>
      <${DayFilter} name="from" label="From" otherwise=${from} /><${DayFilter} name="to" label="To" otherwise=${to} />
      <${TenantFilter} /><${AgentFilter} />
    <//>
    <nav class="tabs" aria-label="Period">
      ${periods().map(([label, first, last]) => html`
        <a href=${filtered({ from: first, to: last })} aria-current=${first === from && last === to ? "true" : undefined}>${label}</a>`)}
    </nav>
    ${length >= 1 && length <= MOST_DAYS
      ? html`<${Report} asked=${asked} days=${Array.from({ length }, (_, later) => dayAfter(from, later))} query=${query} />`
      : html`<div class="card"><${Empty} icon="costs" title="Choose other days">The last day must be on or after the first, and within a year of it.<//></div>`}`;
}

const useCosts = (by, asked) => useRead(by && "costs", { ...asked, by }, { every: () => REFRESH_MS });

function Report({ asked, days, query }) {
  const { me } = useVisit();
  const group = GROUPS.includes(query.by) ? query.by : GROUPS[0];
  const [daily, tenants, chosen] = [useCosts("day", asked), useCosts(!me.tenant && "tenant", asked), useCosts(group, asked)];
  usePage("Costs", Boolean(daily.data));
  if (daily.problem?.status === 501) return html`<div class="card"><${Empty} icon="costs" title="Costs need the history">${daily.problem.message}<//></div>`;
  if (!daily.data) return html`<${Unread} read=${daily} />`;
  const rows = daily.data.items;
  if (!rows.length) return html`<div class="card"><${Empty} icon="costs" title="No run ended in these days">Choose other days, or fewer filters.<//></div>`;
  const total = (of) => sum(rows.map(of));
  const [cost, runs, unconfirmed] = [total((row) => row.cost_micros), total((row) => row.runs), total((row) => row.unconfirmed_micros)];
  const choice = html`<${ChoiceFilter} name="by" label="Group by" options=${GROUPS.map((name, place) => [place ? name : "", words(name)])} />`;
  const runsOf = (label) => RUN_FILTERS[group] && address("runs", { tenant: query.tenant, [RUN_FILTERS[group]]: label });
  return html`
    <div class="stack">
      <${Figures} rows=${[
        ["Spent", html`<span title=${exactDollars(cost)}>${dollars(cost)}</span>`, unconfirmed ? `${dollars(unconfirmed)} is unconfirmed` : `in ${plural(days.length, "day")}`],
        ["A day", dollars(Math.round(cost / days.length)), "on average"],
        ["Runs", count(runs), "delegates included"],
        ["Tokens", total((row) => tokens(row.usage)).toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 }), "sent and written"],
      ]} />
      <${ByDay} days=${days} rows=${rows} />
      <div class="breakdowns">
        ${!me.tenant && html`<${Bars} group="tenant" read=${tenants} linkTo=${(tenant) => filtered({ tenant })} />`}
        <${Bars} group=${group} read=${chosen} linkTo=${runsOf} aside=${choice} />
      </div>
    </div>`;
}

/** The least of 1, 2 and 5 times a power of ten that is no less, so that the axis has round figures. */
function ceiling(micros) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(micros, 10)));
  return [1, 2, 5, 10].map((times) => times * unit).find((round) => round >= micros);
}

function ByDay({ days, rows }) {
  const [pointed, setPointed] = useState(null);
  const byDay = new Map(rows.map((row) => [row.day, row]));
  const costOf = (day) => byDay.get(day)?.cost_micros ?? 0;
  const told = (day) => `${dayName(day)}: ${dollars(costOf(day))}, ${plural(byDay.get(day)?.runs ?? 0, "run")}`;
  const dearest = days.reduce((most, day) => (costOf(day) >= costOf(most) ? day : most));
  const top = ceiling(costOf(dearest));
  const marked = [...new Set([days[0], ...(days.length > 4 ? [days[days.length >> 1]] : []), days.at(-1)])];
  return html`
    <${Card} title="By day" aside=${html`<small>${days.includes(pointed) ? told(pointed) : `Most on ${dayName(dearest)}: ${dollars(costOf(dearest))}`}</small>`}>
      <div class="body chart">
        <div class="axis" aria-hidden="true">${[top, top / 2, 0].map((micros) => html`<small>${exactDollars(micros)}</small>`)}</div>
        <ol onPointerLeave=${({ pointerType }) => pointerType === "mouse" && setPointed(null)}>
          ${days.map((day) => html`
            <li key=${day} aria-label=${told(day)} onPointerEnter=${() => setPointed(day)}>
              ${costOf(day) > 0 && html`<i style=${{ height: `${(100 * costOf(day)) / top}%` }} />`}
            </li>`)}
        </ol>
        <div class="days" aria-hidden="true">${marked.map((day) => html`<small>${dayName(day)}</small>`)}</div>
      </div>
    <//>`;
}

function Bars({ group, read, linkTo, aside }) {
  const [most, setMost] = useState(FIRST_BARS);
  if (!read.data) return html`<${Card} title="By ${group}" aside=${aside}><${Unread} read=${read} /><//>`;
  const rows = read.data.items.toSorted((one, other) => other.cost_micros - one.cost_micros);
  const rest = rows.slice(most);
  const name = (label) => {
    if (label === null) return html`<span class="dim">No ${group}</span>`;
    return linkTo(label) ? html`<a href=${linkTo(label)}>${spelt(label)}</a>` : html`<span>${spelt(label)}</span>`;
  };
  return html`
    <${Card} title="By ${group}" aside=${aside}>
      <ol class="body bars">
        ${rows.slice(0, most).map((row) => html`
          <li key=${row[group]}>
            ${name(row[group])}<small>${plural(row.runs, "run")}</small>
            <strong class="number" title=${exactDollars(row.cost_micros)}>${dollars(row.cost_micros)}</strong>
            <div>${row.cost_micros > 0 && html`<i style=${{ width: `${(100 * row.cost_micros) / rows[0].cost_micros}%` }} />`}</div>
          </li>`)}
        ${rest.length > 0 && html`
          <li>
            <span class="dim">${count(rest.length)} more</span>
            <small>${most < MOST_BARS && html`<${Button} kind="link" onClick=${() => setMost(MOST_BARS)}>Show<//>`}</small>
            <strong class="number">${dollars(sum(rest.map((row) => row.cost_micros)))}</strong>
          </li>`}
      </ol>
    <//>`;
}
