// Reading a run. A workflow's reply has one page of its calls, however many it has made.

import { path } from "../../core/api.js";
import { REFRESH_MS, useRead } from "../../core/reading.js";

// The server goes through all of a workflow's history for each reply, so a long one is read less often.
const REST_FOR_EACH_MS = 3;

const whileLive = ({ outcome }, took) => (outcome ? null : Math.max(REFRESH_MS, Math.min(REST_FOR_EACH_MS * took, 5 * REFRESH_MS)));

export const useOverview = (id, query = {}) => useRead(id && path`runs/${id}/overview`, query, { every: whileLive });

/** A run and the descendants that came with it. Of a workflow's, there are only some summaries. */
export const treeOf = (run) => [run, ...[...(run.children ?? []), ...(run.live_children ?? [])].flatMap(treeOf)];
