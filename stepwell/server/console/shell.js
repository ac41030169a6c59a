// The frame around the pages, for as long as one person is signed in.

import { count } from "./core/format.js";
import { signOut, useVisit, Visit } from "./core/identity.js";
import { outages, REFRESH_MS, useRead } from "./core/reading.js";
import { address, go, pageTitle, route } from "./core/route.js";
import { html, useEffect, useErrorBoundary, useMemo, useRef, useStore } from "./core/view.js";
import { Icon } from "./parts/icons.js";
import { spelt } from "./parts/values.js";
import { Notice, Unread } from "./parts/widgets.js";
import { HOME, PAGES, SECTIONS } from "./sections.js";

const AGENTS_MS = 30_000;

const isFor = (me, page) => !(me.tenant && page.isOfAllTenants);

export const Shell = ({ visit }) => html`<${Visit.Provider} value=${visit}><${Frame} /><//>`;

function Frame() {
  const [visit, place] = [useVisit(), useStore(route)];
  // Out of sight, only the count in the tab's title is kept fresh.
  const fleet = useRead("fleet", {}, { every: () => (document.hidden ? 5 : 1) * REFRESH_MS, evenIfHidden: true });
  const agents = useRead("agents", { limit: 1000 }, { every: () => AGENTS_MS });
  const workers = fleet.data?.workers.map(({ id }) => id).join();
  // A worker publishes its agents as it starts.
  useEffect(() => {
    if (agents.data) agents.refresh();
  }, [workers]);
  const known = useMemo(() => ({ ...visit, fleet: fleet.data, agents: agents.data?.items ?? [] }), [fleet.data, agents.data]);

  const asked = PAGES.get(place.section);
  const page = asked && isFor(visit.me, asked) ? asked : undefined;
  useEffect(() => {
    if (!page) go(address(HOME), { replace: true });
  }, [place]);
  const isReady = page && fleet.data && (agents.data || agents.problem);
  return html`
    <${Visit.Provider} value=${known}>
      <${Sidebar} here=${page?.under ?? place.section} />
      <main>
        <${Outage} />
        <div class="page">
          ${isReady ? html`<${Guarded} key=${place.section} Page=${page.Page} place=${place} />` : html`<${Unread} read=${fleet} />`}
        </div>
      </main>
    <//>`;
}

/** A page that breaks must not go on showing its last picture, with live buttons in it. */
function Guarded({ Page, place }) {
  const [bug, forget] = useErrorBoundary((error) => reportError(error));
  useEffect(() => {
    if (bug) forget();
  }, [place]);
  if (!bug) return html`<${Page} id=${place.id} query=${place.query} />`;
  return html`<${Notice} tone="bad" title="This page has a bug"><p>${String(bug)}</p><//>`;
}

function Outage() {
  const [problem] = useStore(outages);
  return problem && html`
    <div class="stale" role="alert">
      <${Notice} tone="bad" title="This page is out of date"><p>${problem.message} Trying again.</p><//>
    </div>`;
}

function Sidebar({ here }) {
  const [{ me, fleet }, title] = [useVisit(), useStore(pageTitle)];
  const pending = fleet?.pending_approvals;
  useEffect(() => {
    document.title = `${pending ? `(${count(pending)}) ` : ""}${title ? `${title} · ` : ""}Stepwell`;
  }, [pending, title]);
  // On a phone the sections don't all fit.
  const nav = useRef();
  useEffect(() => {
    const link = nav.current.querySelector("[aria-current]");
    if (link) nav.current.scrollLeft = link.offsetLeft - (nav.current.clientWidth - link.offsetWidth) / 2;
  }, [here]);
  return html`
    <aside class="sidebar">
      <a class="brand" href=${address(HOME)}><img src="console/logo.svg" alt="" />Stepwell</a>
      <nav aria-label="Sections" ref=${nav}>
        ${SECTIONS.filter((page) => isFor(me, page)).map(({ name, label, mark }) => html`
          <a href=${address(name)} aria-current=${name === here ? "page" : undefined}>
            <${Icon} name=${name} /><span>${label}</span>${fleet && mark?.(fleet)}
          </a>`)}
      </nav>
      ${fleet?.flower_url && html`
        <a class="outside" href=${fleet.flower_url} target="_blank" rel="noreferrer"><${Icon} name="external" />Flower</a>`}
      <div class="me">
        <div>
          <strong>${me.name}</strong>
          <small>${me.tenant && [spelt(me.tenant), " · "]}${me.roles.includes("admin") ? "all roles" : me.roles.join(", ")}</small>
        </div>
        <button type="button" aria-label="Sign out" title="Sign out" onClick=${signOut}><${Icon} name="leave" /></button>
      </div>
    </aside>`;
}
