// The form that sets a schedule.

import { path, withQuery } from "../../core/api.js";
import { exactDollars } from "../../core/format.js";
import { useDraft, useVisit } from "../../core/identity.js";
import { Problem } from "../../core/problem.js";
import { html, useState } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { binder, SelectField, TextField } from "../../forms/fields.js";
import { toast } from "../../parts/toasts.js";
import { BLANK, RunFields, readRun } from "../runs/run-fields.js";

export const OVERLAPS = [["skip", "Skip the tick"], ["queue", "Start after it"], ["allow", "Start at once"]];
const TIMINGS = [["cron", "By cron"], ["every", "By interval"]];

function valuesOf(schedule) {
  const { name, agent, input, cron, every, timezone, overlap, limits: { max_cost_micros: cap } } = schedule;
  return {
    ...BLANK, name, agent, timezone, overlap,
    given: input,
    timing: cron ? "cron" : "every",
    cron: cron ?? "",
    every: String(every ?? ""),
    tenant: schedule.tenant ?? "",
    priority: schedule.priority,
    user_id: schedule.user_id ?? "",
    session_id: schedule.session_id ?? "",
    budgets: schedule.budgets.join(", "),
    cap: cap === undefined ? "" : exactDollars(cap).slice(1),
  };
}

function readTiming({ timing, cron, every, timezone, overlap }) {
  if (timing === "cron" && !cron.trim()) throw new Problem("Give an expression, such as 30 9 * * mon-fri.", { field: "cron" });
  if (timing === "every" && !/^(\d+\.?\d*|\.\d+)$/.test(every.trim())) {
    throw new Problem("Give seconds in digits, such as 3600, with no commas.", { field: "every" });
  }
  return { [timing]: timing === "cron" ? cron.trim() : Number(every), timezone: timezone.trim(), overlap };
}

/** Setting replaces all of a schedule, so what the form doesn't show, or was left alone, is sent back. */
function withRest(body, values, schedule) {
  const before = valuesOf(schedule);
  const untouched = ["tenant", "user_id", "session_id", "budgets"].filter((field) => values[field] === before[field]);
  return {
    ...body,
    ...Object.fromEntries(untouched.map((field) => [field, schedule[field]])),
    limits: { ...schedule.limits, max_cost_micros: body.limits?.max_cost_micros },
    permissions: schedule.permissions,
    tags: schedule.tags,
  };
}

export function Plan({ schedule, onSaved, onClose }) {
  const { api, agents, fleet } = useVisit();
  const { timeZone: timezone } = new Intl.DateTimeFormat().resolvedOptions();
  const agent = fleet.served_agents[0] ?? agents[0]?.name;
  const draft = useDraft("schedule", { ...BLANK, name: "", agent, timing: "cron", cron: "", every: "", timezone, overlap: "skip" });
  // A change starts from the schedule as it is, and never from an older try.
  const change = useState(() => schedule && valuesOf(schedule));
  const [values, setValues] = schedule ? change : draft;
  const bind = binder(values, setValues);

  async function act() {
    const name = schedule?.name ?? values.name.trim();
    if (!name) throw new Problem("Give it a name.", { field: "name" });
    const [route, body] = [path`schedules/${name}`, { ...readTiming(values), ...readRun(values, agents) }];
    if (!schedule && (await api.has(withQuery(route, { tenant: body.tenant })))) {
      throw new Problem("A schedule has this name already. Change it in the list.", { field: "name" });
    }
    const { paused } = await api.send("PUT", route, schedule ? withRest(body, values, schedule) : body);
    toast(paused ? "The schedule is set, and stays paused." : "The schedule is set.");
    if (!schedule) setValues(null);
    onSaved();
  }
  return html`
    <${Dialog} title=${schedule ? "Change schedule" : "New schedule"} verb="Save" act=${act} onClose=${onClose}
      lead="Each tick is a real run: it spends money and calls tools.">
      <${TextField} ...${bind("name")} label="Name" disabled=${Boolean(schedule)} autocapitalize="off" />
      <div class="columns">
        <${SelectField} ...${bind("timing")} label="It ticks" options=${TIMINGS} />
        ${values.timing === "cron"
          ? html`<${TextField} ...${bind("cron")} label="Expression" code placeholder="30 9 * * mon-fri" autocapitalize="off" />`
          : html`<${TextField} ...${bind("every")} label="Seconds" inputmode="decimal" placeholder="3600" />`}
        <${TextField} ...${bind("timezone")} label="Time zone" autocapitalize="off" />
        <${SelectField} ...${bind("overlap")} label="If a run is live" options=${OVERLAPS} />
      </div>
      <${RunFields} values=${values} onValues=${setValues} isTenantFixed=${Boolean(schedule)} />
    <//>`;
}
