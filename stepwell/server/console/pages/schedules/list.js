import { useAction, useArmed } from "../../core/acting.js";
import { path, withQuery } from "../../core/api.js";
import { count, duration } from "../../core/format.js";
import { useVisit } from "../../core/identity.js";
import { useRead } from "../../core/reading.js";
import { usePage } from "../../core/route.js";
import { html, useState } from "../../core/view.js";
import { Delete } from "../../forms/delete.js";
import { labelsOf } from "../../parts/labels.js";
import { Filters, listQuery, Pager, TenantFilter } from "../../parts/lists.js";
import { toast } from "../../parts/toasts.js";
import { gist, spelt } from "../../parts/values.js";
import { Badge, Button, Empty, Facts, Heading, RunLink, Unread } from "../../parts/widgets.js";
import { MissingWorkers } from "../../parts/workers.js";
import { OVERLAPS, Plan } from "./plan.js";

// A tick is a little late as a rule, and so may this browser's clock be early.
const OVERDUE_MS = 60_000;
const YEAR_SHOWN_MS = 180 * 86_400_000;
const RUNS_SHOWN = 5;

export function Schedules({ query }) {
  const { agents, can } = useVisit();
  const list = useRead("schedules", listQuery(query, "tenant"));
  const [editing, setEditing] = useState(null);
  usePage("Schedules", Boolean(list.data));
  const entry = (schedule) => html`
    <${Schedule} key=${JSON.stringify([schedule.name, schedule.tenant])} schedule=${schedule}
      onEdit=${() => setEditing({ schedule })} onChange=${list.refresh} />`;
  return html`
    <${Heading} title="Schedules" lead="Runs that are submitted at set times.">
      ${can("admin") && agents.length > 0 && html`<${Button} kind="primary" icon="plus" onClick=${() => setEditing({})}>New schedule<//>`}
    <//>
    <${Filters}><${TenantFilter} /><//>
    <div class="stack alerts"><${MissingWorkers} runs=${[]} /></div>
    ${list.data ? html`
      ${list.data.items.length ? html`<ul class="grid">${list.data.items.map(entry)}</ul>` : html`
        <div class="card"><${Empty} icon="schedules" title=${query.tenant ? "No schedule matches" : "No schedules yet"}>A schedule submits a run at each of its times.<//></div>`}
      <${Pager} page=${list.data} />` : html`<${Unread} read=${list} />`}
    ${editing && html`<${Plan} schedule=${editing.schedule} onSaved=${list.refresh} onClose=${() => setEditing(null)} />`}`;
}

/** In the schedule's own zone, so that it can be checked against the expression. */
function Tick({ at, zone }) {
  const moment = new Date(at);
  const year = Math.abs(moment - Date.now()) > YEAR_SHOWN_MS ? "numeric" : undefined;
  const parts = { weekday: "short", day: "numeric", month: "short", year, hour: "2-digit", minute: "2-digit" };
  let shown;
  try {
    shown = moment.toLocaleString("en-GB", { ...parts, second: moment.getUTCSeconds() ? "2-digit" : undefined, timeZone: zone });
  } catch {
    // The server may know a zone that this browser doesn't.
    shown = moment.toUTCString();
  }
  return html`<time datetime=${at} title=${moment.toLocaleString()}>${shown}</time>`;
}

function Schedule({ schedule, onEdit, onChange }) {
  const { can, fleet } = useVisit();
  const { name, agent, cron, every, timezone: zone, paused, next_times: next, last_runs: runs } = schedule;
  const routeOf = (action = "") => withQuery(path`schedules/${name}` + action, { tenant: schedule.tenant });
  const isOverdue = Date.now() - Date.parse(next[0]) > OVERDUE_MS;
  return html`
    <li class="schedule" data-key=${name}>
      <div class="line">
        <h2>${spelt(name)}</h2>
        ${paused && html`<${Badge} tone="warn">Paused<//>`}
        ${isOverdue && html`<${Badge} tone="bad">Overdue<//>`}
        ${!fleet.served_agents.includes(agent) && html`<${Badge} tone="bad">No worker<//>`}
      </div>
      <p class="gist lead">${agent} · ${gist(schedule.input)}</p>
      <${Facts} pairs=${[
        ["When", cron ? html`<code>${cron}</code>` : `Every ${duration(every * 1000)}`],
        ["Time zone", zone],
        ["If a run is live", new Map(OVERLAPS).get(schedule.overlap)],
        ["Skipped", schedule.skipped && count(schedule.skipped)],
        ...labelsOf(schedule),
        ["User", schedule.user_id && spelt(schedule.user_id)],
        ["Session", schedule.session_id && spelt(schedule.session_id)],
        ["Budgets", schedule.budgets.length && spelt(schedule.budgets.join(", "))],
      ]} />
      <div class="ticks">
        <section aria-label="Next times">
          <h3>Next times</h3>
          ${next.map((at) => html`<p key=${at}><${Tick} at=${at} zone=${zone} /></p>`)}
          ${!next.length && html`<p class="lead">None while it is paused.</p>`}
        </section>
        <section aria-label="Last runs">
          <h3>Last runs</h3>
          ${runs.slice(0, RUNS_SHOWN).map((run) => html`<${LastRun} key=${run.id} run=${run} zone=${zone} />`)}
          ${runs.length > RUNS_SHOWN && html`
            <details class="fold">
              <summary>${runs.length - RUNS_SHOWN} more</summary>
              ${runs.slice(RUNS_SHOWN).map((run) => html`<${LastRun} key=${run.id} run=${run} zone=${zone} />`)}
            </details>`}
          ${!runs.length && html`<p class="lead">None yet.</p>`}
        </section>
      </div>
      ${can("admin") && html`
        <div class="actions">
          <${Switch} routeOf=${routeOf} isPaused=${paused} onChange=${onChange} />
          <${Button} icon="edit" onClick=${onEdit}>Change<//>
          <${Delete} route=${routeOf()} noun="schedule" name=${name} onDone=${onChange} lead="It starts no more runs. Those that are live go on." />
        </div>`}
    </li>`;
}

function LastRun({ run: { id, at, status }, zone }) {
  const tick = html`<${Tick} at=${at} zone=${zone} />`;
  return html`
    <p class="line">
      ${status ? html`<${RunLink} id=${id}>${tick}<//><${Badge} status=${status} />` : html`${tick}<small>deleted</small>`}
    </p>`;
}

/** It waits after it changes, or a double tap on Pause would resume. */
function Switch({ routeOf, isPaused, onChange }) {
  const { api } = useVisit();
  const { isSending, problem, run } = useAction();
  const isArmed = useArmed(isPaused);
  async function act() {
    await api.send("POST", routeOf(isPaused ? "/resume" : "/pause")).finally(onChange);
    toast(isPaused ? "The schedule is resumed." : "The schedule is paused.");
  }
  return html`
    <${Button} disabled=${!isArmed || isSending} onClick=${() => run(act)}>${isPaused ? "Resume" : "Pause"}<//>
    ${problem && html`<p class="problem barred" role="alert">${problem.message}</p>`}`;
}
