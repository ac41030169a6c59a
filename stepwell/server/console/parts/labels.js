// A run's tenant, tags and priority, wherever they are shown.

import { words } from "../core/format.js";
import { useVisit } from "../core/identity.js";
import { address } from "../core/route.js";
import { html } from "../core/view.js";
import { filtered } from "./lists.js";
import { spelt } from "./values.js";

/** Pairs for `Facts`. */
export const labelsOf = ({ tenant, tags = {}, priority = "normal" }) => [
  ["Tenant", tenant && html`<a href=${address("tenants", { tenant })}>${spelt(tenant)}</a>`],
  ["Priority", priority !== "normal" && words(priority)],
  ["Tags", Object.keys(tags).length > 0 && html`
    <div class="chips">${Object.entries(tags).map(([name, value]) => html`<code>${spelt(name)}: ${spelt(value)}</code>`)}</div>`],
];

const TENANT = ["Tenant", "user clip", ({ tenant }) => tenant && html`<a href=${filtered({ tenant, id: null })}>${spelt(tenant)}</a>`];

/** Give a table a column for tenants after its first, if that tells anything. */
export function useTenantColumn(columns, rows = []) {
  const isTelling = !useVisit().me.tenant && rows.some(({ tenant }) => tenant);
  return isTelling ? [columns[0], TENANT, ...columns.slice(1)] : columns;
}
