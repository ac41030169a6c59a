// The console's pages. To add one, write a component that takes { id, query }, and list it here.

import { count } from "./core/format.js";
import { html } from "./core/view.js";
import { Agents } from "./pages/agents.js";
import { Inbox } from "./pages/approvals/inbox.js";
import { Audit } from "./pages/audit.js";
import { BatchPage } from "./pages/batches/batch.js";
import { Batches } from "./pages/batches/list.js";
import { Budgets } from "./pages/budgets.js";
import { Costs } from "./pages/costs.js";
import { Fleet } from "./pages/fleet.js";
import { Runs } from "./pages/runs/list.js";
import { RunPage } from "./pages/runs/run.js";
import { Schedules } from "./pages/schedules/list.js";
import { Sessions } from "./pages/sessions/list.js";
import { SessionPage } from "./pages/sessions/session.js";
import { Tenants } from "./pages/tenants.js";

export const HOME = "approvals";

const pending = ({ pending_approvals: number }) => number > 0 && html`<span class="counter">${count(number)}</span>`;

const trouble = ({ workers, queues }) => (!workers.length || queues.some((queue) => queue.depth && !queue.workers))
  && html`<span class="counter bad" title="A worker is missing">!</span>`;

// The key makes another run's page a new one, with nothing left of the last.
const RunOrRuns = ({ id, query }) => (id ? html`<${RunPage} key=${id} id=${id} query=${query} />` : html`<${Runs} query=${query} />`);

const Batch = ({ query }) => html`<${BatchPage} key=${JSON.stringify([query.name, query.tenant])} query=${query} />`;

const Session = ({ query }) =>
  html`<${SessionPage} key=${JSON.stringify([query.agent, query.id, query.user_id, query.tenant])} query=${query} />`;

/** In the sidebar's order. `name` is the start of the address, and the icon. `mark` is given the fleet. */
export const SECTIONS = [
  { name: "approvals", label: "Approvals", Page: Inbox, mark: pending },
  { name: "runs", label: "Runs", Page: RunOrRuns },
  { name: "batches", label: "Batches", Page: Batches },
  { name: "sessions", label: "Sessions", Page: Sessions },
  { name: "schedules", label: "Schedules", Page: Schedules },
  { name: "budgets", label: "Budgets", Page: Budgets },
  { name: "costs", label: "Costs", Page: Costs },
  { name: "tenants", label: "Tenants", Page: Tenants },
  { name: "audit", label: "Audit", Page: Audit },
  { name: "agents", label: "Agents", Page: Agents },
  { name: "fleet", label: "Fleet", Page: Fleet, mark: trouble, isOfAllTenants: true },
];

const UNLISTED = [{ name: "session", under: "sessions", Page: Session }, { name: "batch", under: "batches", Page: Batch }];

export const PAGES = new Map([...SECTIONS, ...UNLISTED].map((page) => [page.name, page]));
