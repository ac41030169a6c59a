// One batch: its totals, its runs, and cancelling or resuming them all.

import { path, withQuery } from "../../core/api.js";
import { count, dollars, plural, sum } from "../../core/format.js";
import { useDraft, useVisit } from "../../core/identity.js";
import { useRead } from "../../core/reading.js";
import { address, usePage } from "../../core/route.js";
import { html, useState } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { blankRestart, RESUMABLE, RestartFields, readRestart } from "../../forms/restart-fields.js";
import { filtered, listQuery, Pager, StatusTabs } from "../../parts/lists.js";
import { toast } from "../../parts/toasts.js";
import { spelt } from "../../parts/values.js";
import { BackLink, Button, Figures, Heading, Notice, RunLink, Unread, When } from "../../parts/widgets.js";
import { MissingWorkers } from "../../parts/workers.js";
import { RunTable } from "../runs/list.js";
import { Shares } from "./list.js";

const MOST_REASONS = 10;

export function BatchPage({ query }) {
  const { can } = useVisit();
  const read = useRead(path`batches/${query.name ?? ""}`, { tenant: query.tenant });
  const runs = useRead(read.data && "runs", { ...listQuery(query, "status", "tenant"), batch: query.name });
  const [Asking, setAsking] = useState(null);
  const [change, setChange] = useState(null);
  const batch = read.data;
  usePage("Batch", Boolean(runs.data));
  if (!batch) return html`<${Unread} read=${read} />`;

  const [live, resumable] = [batch.total - batch.ended, sum(RESUMABLE.map((status) => batch.counts[status] ?? 0))];
  function onDone(made, verb) {
    setChange({ ...made, verb });
    toast(`${plural(made.changed, "run")} ${verb}.`);
    read.refresh();
    runs.refresh();
  }
  const present = Object.entries(batch.counts).filter(([status, number]) => number > 0 || status === query.status);
  return html`
    <div class="run stack">
      <${Heading} title=${spelt(batch.name)} lead=${batch.tenant && ["Of tenant ", spelt(batch.tenant), "."]}
        back=${html`<${BackLink} href=${address("batches")}>Batches<//>`}>
        ${can("submit") && live > 0 && html`<${Button} kind="wary" icon="cross" onClick=${() => setAsking(() => CancelAll)}>Cancel batch<//>`}
        ${can("submit") && resumable > 0 && html`<${Button} kind="primary" icon="resume" onClick=${() => setAsking(() => ResumeAll)}>Resume<//>`}
      <//>
      ${change?.refused > 0 && html`<${Refusals} change=${change} />`}
      ${live > 0 && runs.data && html`<${MissingWorkers} runs=${runs.data.items} />`}
      <${Figures} rows=${[
        ["Runs", count(batch.total), html`submitted <${When} at=${batch.created_at} />`],
        ["Ended", count(batch.ended), `${count(live)} to go`],
        ["Succeeded", count(batch.counts.succeeded ?? 0), `${count(resumable)} to resume`],
        ["Cost", dollars(batch.cost_micros), "with delegates and resumes"],
      ]} />
      <${Shares} batch=${batch} />
      <div>
        <${StatusTabs} counts=${present} all=${batch.total} chosen=${query.status} linkTo=${(status) => filtered({ status })} />
        ${runs.data ? html`
          ${runs.data.items.length ? html`<${RunTable} runs=${runs.data.items} />` : html`<p class="card quiet">No run matches.</p>`}
          <${Pager} page=${runs.data} />` : html`<${Unread} read=${runs} />`}
      </div>
      ${Asking && html`<${Asking} name=${batch.name} tenant=${batch.tenant} live=${live} resumable=${resumable} onDone=${onDone} onClose=${() => setAsking(null)} />`}
    </div>`;
}

function CancelAll({ name, tenant, live, onDone, onClose }) {
  const { api } = useVisit();
  const act = async () => onDone(await api.send("POST", withQuery(path`batches/${name}/cancel`, { tenant })), "told to end");
  return html`
    <${Dialog} title="Cancel this batch?" verb="Cancel its runs" dismiss="Keep it going" tone="danger" act=${act} onClose=${onClose}
      lead=${`It has ${plural(live, "live run")}. A write that is under way is finished first. You can resume them later.`} />`;
}

function ResumeAll({ name, tenant, resumable, onDone, onClose }) {
  const { api } = useVisit();
  const [typed, setTyped] = useDraft(`resume batch ${JSON.stringify([name, tenant])}`, blankRestart());
  async function act() {
    onDone(await api.send("POST", withQuery(path`batches/${name}/resume`, { tenant }), readRestart(typed)), "resumed");
    setTyped(null);
  }
  return html`
    <${Dialog} title="Resume this batch?" verb="Resume its runs" act=${act} onClose=${onClose}
      lead=${`It has ${plural(resumable, "run")} that failed, or ended blocked, cancelled or in doubt. `
        + "Each goes on from where it ended, and no finished call is made again. A limit is for each run."}>
      <${RestartFields} values=${typed} onValues=${setTyped} />
    <//>`;
}

function Refusals({ change: { refused, reasons, verb } }) {
  const shown = Object.entries(reasons).slice(0, MOST_REASONS);
  return html`
    <${Notice} tone="bad" title=${`${plural(refused, "run")} could not be ${verb}`}>
      ${shown.map(([id, why]) => html`<p><${RunLink} id=${id} /> ${spelt(why)}</p>`)}
      ${refused > shown.length && html`<p>And ${count(refused - shown.length)} more.</p>`}
    <//>`;
}
