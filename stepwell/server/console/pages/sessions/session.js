// One conversation: its finished turns, those under way, and a way to send the next.

import { path, withQuery } from "../../core/api.js";
import { useVisit } from "../../core/identity.js";
import { REFRESH_MS, useRead } from "../../core/reading.js";
import { address, usePage } from "../../core/route.js";
import { html } from "../../core/view.js";
import { Delete } from "../../forms/delete.js";
import { Pager } from "../../parts/lists.js";
import { toast } from "../../parts/toasts.js";
import { ofSession } from "../../parts/files.js";
import { Transcript } from "../../parts/transcript.js";
import { spelt, Value } from "../../parts/values.js";
import { BackLink, Card, Empty, Heading, RunLink, Unread } from "../../parts/widgets.js";
import { RunStatus } from "../runs/list.js";
import { NewRunButton } from "../runs/new-run.js";
import { useOverview } from "../runs/overview.js";

const MESSAGES_A_PAGE = 200;
const MOST_LIVE_TURNS = 3;

export function SessionPage({ query: { id = "", agent, user_id, tenant, cursor } }) {
  const { me } = useVisit();
  const read = useRead(path`sessions/${id}`, { agent, user_id, tenant, cursor, limit: MESSAGES_A_PAGE });
  const page = read.data;
  // A turn that left out the budgets of those before it would spend past them.
  const runs = useRead(page && "runs", { agent, session_id: id, user_id: page?.owner, tenant }, { every: () => 5 * REFRESH_MS });
  const last = runs.data?.items.find((run) => run.tenant === (me.tenant ?? tenant ?? null));
  usePage("Session", Boolean(page));
  if (!page) return html`<${Unread} read=${read} />`;

  const { owner, items, live_turns: live } = page;
  const whose = owner ? [", which belongs to ", spelt(owner), "."] : ", which all of its users share.";
  function onSubmitted() {
    toast("The turn is sent.");
    read.refresh();
    runs.refresh();
  }
  return html`
    <div class="narrow">
      <${Heading} title=${["Session ", spelt(id)]} lead=${["A conversation with ", agent, tenant && [" for ", spelt(tenant)], whose]}
        back=${html`<${BackLink} href=${address("sessions")}>Sessions<//>`}>
        ${items.length > 0 && html`
          <${Delete} route=${withQuery(path`sessions/${id}`, { agent, user_id, tenant })} noun="session" name=${id} onDone=${read.refresh}
            lead="The agent forgets these turns. Their runs keep their own transcripts until retention ends." />`}
      <//>
      <div class="stack">
        <div class="card">
          ${items.length
            ? html`<${Transcript} messages=${items} agent=${agent} user=${owner} routeOf=${ofSession(agent, id, owner, tenant)} />`
            : html`<${Empty} icon="sessions" title="No finished turns">A turn joins its session when its run ends.<//>`}
        </div>
        ${live.slice(0, MOST_LIVE_TURNS).map((run) => html`<${LiveTurn} key=${run} id=${run} />`)}
        ${live.length > MOST_LIVE_TURNS && html`<p class="lead">More turns wait behind these.</p>`}
        <div class="actions">
          ${(runs.data || runs.problem) && html`
            <${NewRunButton} agent=${agent} kind="primary" label="Next turn" onSubmitted=${onSubmitted}
              fixed=${{ session_id: id, tenant: tenant ?? "", ...(owner && { user_id: owner }) }} usual=${{ budgets: last?.budgets.join(", ") ?? "" }} />`}
          ${last && html`<${RunLink} id=${last.id}>Open the latest turn's run<//>`}
        </div>
      </div>
      <${Pager} page=${page} />
    </div>`;
}

function LiveTurn({ id }) {
  const { data: run } = useOverview(id);
  return run && html`
    <${Card} title="Turn under way" aside=${html`<div class="line"><${RunLink} id=${id} /><${RunStatus} run=${run} /></div>`}>
      ${run.messages.length
        ? html`<${Transcript} messages=${run.messages} agent=${run.agent} run=${run} />`
        : html`<div class="body"><${Value} of=${run.input} /></div>`}
    <//>`;
}
