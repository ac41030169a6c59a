import { h } from "../dom.js";
import { count, duration, plural } from "../format.js";
import { icon } from "../icons.js";
import { badge, card, facts, heading, notice, table } from "../widgets.js";

const QUEUES = [
  ["Queue", "main", (queue) => queue.name],
  ["Ready steps", "number", (queue) => count(queue.depth)],
  ["Oldest", "number", (queue) => (queue.depth ? duration(queue.oldest_seconds * 1000) : "–")],
  ["Workers", "number", (queue) => (queue.depth && !queue.workers ? badge("failed", "None") : count(queue.workers))],
];
const WORKERS = [
  ["Worker", "main", (worker) => h("code", worker.id)],
  ["Queues", "", (worker) => worker.queues.join(", ")],
  ["Slots", "number", (worker) => count(worker.concurrency)],
];

const sum = (items, name) => items.reduce((total, item) => total + item[name], 0);
const figure = (number, note) => [h("strong", count(number)), h("small", note)];

export function fleetPage({ known }) {
  function render() {
    const { queues, workers, runs, running_steps: running, flower_url: flower } = known.fleet;
    const stranded = queues.filter((queue) => queue.depth && !queue.workers);
    return [
      heading("Fleet", "Queues, and the workers that serve them.",
        flower && h("a.button", { href: flower, target: "_blank", rel: "noreferrer" }, "Open Flower", icon("external"))),
      h("div.stack",
        stranded.map(({ name, depth }) => notice("bad", `No worker serves the queue ${name}`,
          h("p", `It holds ${plural(depth, "step")}. Start one with `, h("code", `stepwell worker --queues ${name}`)))),
        facts([
          ["Workers", figure(workers.length, plural(sum(workers, "concurrency"), "slot"))],
          ["Steps running", figure(running, `for ${plural(runs.running, "run")}`)],
          ["Steps ready", figure(sum(queues, "depth"), `${plural(runs.queued, "run")} not started`)],
          ["Runs waiting", figure(runs.waiting, "they hold no worker")],
        ], "figures"),
        card("Queues", queues.length ? table(QUEUES, queues) : h("p.quiet", "No queue has had a step or a worker.")),
        card("Workers", workers.length ? table(WORKERS, workers) : h("p.quiet", "No worker is running. Runs wait until one is."))),
    ];
  }

  return { title: "Fleet", load() {}, render };
}
