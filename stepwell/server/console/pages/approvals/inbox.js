// The inbox. The address names the open request, and no refresh ever changes which that is.

import { useRead } from "../../core/reading.js";
import { address, go, usePage } from "../../core/route.js";
import { html, useEffect, useListener } from "../../core/view.js";
import { requestOf } from "../../parts/calls.js";
import { Icon } from "../../parts/icons.js";
import { AgentFilter, ChoiceFilter, Filters, filtered, listQuery, Pager, TenantFilter, TextFilter } from "../../parts/lists.js";
import { gist, spelt } from "../../parts/values.js";
import { BackLink, Empty, Heading, Unread, When } from "../../parts/widgets.js";
import { KINDS, kindOf } from "./kinds.js";
import { Request } from "./request.js";

const FILTERS = ["run_id", "agent", "kind", "user_id", "tenant", "search"];
const isWide = matchMedia("(min-width: 1000px)");

export function Inbox({ id, query }) {
  const list = useRead("approvals", listQuery(query, ...FILTERS));
  const items = list.data?.items ?? [];
  const linkTo = (one) => address(`approvals/${one.id}`, query);
  const isOpen = (one) => id !== undefined && requestOf(one.id) === requestOf(id);
  usePage("Approvals", Boolean(id || list.data));

  useEffect(() => {
    if (!id && isWide.matches && items.length) go(linkTo(items[0]), { replace: true });
  }, [id, list.data]);
  useEffect(() => {
    if (isWide.matches) document.querySelector(".queue [aria-current]")?.scrollIntoView({ block: "nearest" });
  }, [id, Boolean(list.data)]);
  useListener(window, "keydown", (event) => {
    const move = { j: 1, k: -1 }[event.key];
    if (!move || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.closest?.("input, textarea, select") || document.querySelector("dialog")) return;
    const target = items[Math.max(0, items.findIndex(isOpen) + move)];
    if (target) go(linkTo(target));
  });

  /** The request that follows `request` in the list, which it may have left by now. */
  function linkAfter(request) {
    const others = items.filter((one) => !isOpen(one));
    const next = others.find((one) => Date.parse(one.requested_at) >= Date.parse(request.requested_at)) ?? others[0];
    return next && linkTo(next);
  }

  return html`
    <div class="inbox ${id ? "opened" : ""}">
      <${Heading} title="Approvals" lead="Calls that wait for a person, oldest first." />
      <${Filters}>
        <${TextFilter} name="search" label="Search" />
        <${TextFilter} name="user_id" label="User" />
        <${TenantFilter} />
        <${AgentFilter} />
        <${ChoiceFilter} name="kind" label="Kind"
          options=${[["", "All kinds"], ...[...KINDS].map(([name, { label }]) => [name, label])]} />
        ${query.run_id && html`<a class="button" href=${filtered({ run_id: null })}>One run only<${Icon} name="cross" /></a>`}
      <//>
      <div class="queue">
        ${list.data ? html`
          <div class="card" key=${query.cursor}>
            ${items.length ? html`
              <ul aria-label="Requests">
                ${items.map((one) => html`<${Entry} key=${one.call_id} request=${one} href=${linkTo(one)} isOpen=${isOpen(one)} />`)}
              </ul>` : html`<${Nothing} page=${list.data} query=${query} />`}
          </div>
          <${Pager} page=${list.data} />` : html`<${Unread} read=${list} />`}
      </div>
      ${id && html`
        <div class="detail stack">
          <${BackLink} href=${address("approvals", query)}>All requests<//>
          <${Request} key=${requestOf(id)} id=${id} linkAfter=${linkAfter} onChange=${list.refresh} />
        </div>`}
    </div>`;
}

const Entry = ({ request, href, isOpen }) => html`
  <li>
    <a href=${href} aria-current=${isOpen ? "true" : undefined}>
      <div class="line"><code>${request.tool}</code><${When} at=${request.requested_at} /></div>
      <p class="gist">${gist(kindOf(request).gist?.(request) ?? request.input)}</p>
      <div class="line">
        <small>${request.agent}${[request.tenant, request.user_id].map((one) => one && [" · ", spelt(one)])}</small>
        ${kindOf(request).flag(request)}
      </div>
    </a>
  </li>`;

function Nothing({ page, query }) {
  if (page.next || page.previous) return html`<${Empty} icon="approvals" title="No match on this page">There are more to look through.<//>`;
  if (FILTERS.some((name) => query[name])) {
    return html`<${Empty} icon="approvals" title="No request matches"><a href=${address("approvals")}>Show all requests</a><//>`;
  }
  return html`<${Empty} icon="check" title="Nothing is waiting">Calls that need a person appear here as they come.<//>`;
}
