// Saying that work waits for a worker that is not there.

import { useVisit } from "../core/identity.js";
import { html } from "../core/view.js";
import { Notice } from "./widgets.js";

const hasWorker = (fleet, queue) => fleet.queues.some(({ name, workers }) => name === queue && workers > 0);

/** Whether a run has a step that no live worker can do. */
export const isStranded = (fleet, { agent, queues }) =>
  queues.length > 0 && !(fleet.served_agents.includes(agent) && queues.every((queue) => hasWorker(fleet, queue)));

/** What `runs` lack. With none given, what the whole fleet lacks. */
export function MissingWorkers({ runs }) {
  const { fleet } = useVisit();
  const lack = (title, cure) => html`<${Notice} key=${title} tone="bad" title=${title}><p>${cure}</p><//>`;
  if (!fleet.queues.some(({ workers }) => workers > 0)) {
    return lack("No worker is running", html`Nothing goes on until one starts: <code>stepwell worker</code>`);
  }
  const needed = runs?.flatMap(({ queues }) => queues) ?? fleet.queues.filter(({ depth }) => depth).map(({ name }) => name);
  const agents = runs?.filter(({ queues }) => queues.length).map(({ agent }) => agent) ?? [];
  return [
    ...[...new Set(needed)].filter((queue) => !hasWorker(fleet, queue)).map((queue) =>
      lack(`No worker serves the queue ${queue}`, html`Its steps wait until one starts: <code>stepwell worker --queues ${queue}</code>`)),
    ...[...new Set(agents)].filter((agent) => !fleet.served_agents.includes(agent)).map((agent) =>
      lack(`No worker has the agent ${agent}`, "Deploy it again, or its runs will fail.")),
  ];
}
