import { count, duration, plural, sum } from "../core/format.js";
import { useVisit } from "../core/identity.js";
import { usePage } from "../core/route.js";
import { html } from "../core/view.js";
import { Icon } from "../parts/icons.js";
import { Table } from "../parts/lists.js";
import { Badge, Card, Figures, Heading } from "../parts/widgets.js";
import { MissingWorkers } from "../parts/workers.js";

const QUEUES = [
  ["Queue", "main", (queue) => queue.name],
  ["Ready steps", "number", (queue) => count(queue.depth)],
  ["Oldest", "number", (queue) => (queue.depth ? duration(queue.oldest_seconds * 1000) : "–")],
  ["Workers", "number", (queue) => (queue.depth && !queue.workers ? html`<${Badge} tone="bad">None<//>` : count(queue.workers))],
];
const WORKERS = [
  ["Worker", "main", (worker) => html`<code>${worker.id}</code>`],
  ["Queues", "", (worker) => worker.queues.join(", ")],
  ["Slots", "number", (worker) => count(worker.concurrency)],
];

function History({ trees, oldest_seconds: oldest, error }) {
  return html`
    <${Card} title="History">
      <p class=${trees ? "" : "quiet"}>
        ${trees
          ? `${plural(trees, "finished run")} to copy to the database. The oldest has waited ${duration(oldest * 1000)}.`
          : "Every finished run is in the database."}
      </p>
      ${error && html`<p><${Badge} tone="bad">Not copying<//> ${error}</p>`}
    <//>`;
}

export function Fleet() {
  const { queues, workers, runs, running_steps: running, flower_url: flower, history } = useVisit().fleet;
  usePage("Fleet");
  return html`
    <${Heading} title="Fleet" lead="Queues, and the workers that serve them.">
      ${flower && html`<a class="button" href=${flower} target="_blank" rel="noreferrer">Open Flower<${Icon} name="external" /></a>`}
    <//>
    <div class="stack">
      <${MissingWorkers} />
      <${Figures} rows=${[
        ["Workers", count(workers.length), plural(sum(workers.map((worker) => worker.concurrency)), "slot")],
        ["Steps running", count(running), `for ${plural(runs.running, "run")}`],
        ["Steps ready", count(sum(queues.map((queue) => queue.depth))), `${plural(runs.queued, "run")} not started`],
        ["Runs waiting", count(runs.waiting), "they hold no worker"],
      ]} />
      ${history && html`<${History} ...${history} />`}
      <${Card} title="Queues">
        ${queues.length
          ? html`<${Table} columns=${QUEUES} rows=${queues} keyOf=${(queue) => queue.name} />`
          : html`<p class="quiet">No queue has had a step or a worker.</p>`}
      <//>
      <${Card} title="Workers">
        ${workers.length
          ? html`<${Table} columns=${WORKERS} rows=${workers} keyOf=${(worker) => worker.id} />`
          : html`<p class="quiet">There are none.</p>`}
      <//>
    </div>`;
}
