// Line icons, each one path on a grid of 24.

import { html } from "../core/view.js";

const CIRCLE = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18z";
const PATHS = {
  approvals: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  runs: "M4 6h9M8 12h12M6 18h8",
  batches: "M12 4l9 4.5l-9 4.5l-9-4.5zM3 12.5l9 4.5l9-4.5M3 16.5l9 4.5l9-4.5",
  sessions: "M4 5h16v11H10l-4 4v-4H4zM8 9h8M8 12.5h5",
  schedules: "M4 6h16v14H4zM4 10.5h16M8 3.5V7M16 3.5V7",
  budgets: `${CIRCLE}M14.5 9.5c-.5-1.7-5-1.8-5 .4c0 2.6 5.2 1.2 5.2 4c0 2.4-4.9 2.3-5.4.3M12 6.5v1.5M12 16v1.5`,
  costs: "M4 20h16M7 16v-5M12 16V5M17 16V9",
  tenants: "M4 20V5h9v15M13 10h7v10M2.5 20h19M7.5 9h2M7.5 13h2M16 14h1",
  audit: "M6 3h9l4 4v14H6zM9.5 13.5l2 2l4-4.5",
  agents: "M7 8h10a3 3 0 0 1 3 3v6a3 3 0 0 1-3 3H7a3 3 0 0 1-3-3v-6a3 3 0 0 1 3-3zM12 8V4M9 13v2M15 13v2",
  fleet: "M4 4h16v6.5H4zM4 13.5h16V20H4zM7.5 7.25h.1M7.5 16.75h.1",
  user: "M12 4a4 4 0 1 0 0 8a4 4 0 0 0 0-8zM5 20c1-6.5 13-6.5 14 0",
  model: "M12 3l2.3 6.7L21 12l-6.7 2.3L12 21l-2.3-6.7L3 12l6.7-2.3z",
  tool: "M5 7l5 5l-5 5M13 18h6",
  delegate: "M6 4v7a4 4 0 0 0 4 4h9M15 11l4 4l-4 4",
  wait: `${CIRCLE}M12 7.5V12l3 2`,
  resume: "M8 5l11 7l-11 7z",
  fork: "M7 4v16M7 14c0-4 10-2 10-7V4",
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M6 6l12 12M18 6L6 18",
  edit: "M4 20l1-4.5L16 4.5l3.5 3.5L8.5 19z",
  plus: "M12 5v14M5 12h14",
  alert: "M12 4l9.5 16h-19zM12 10.5v4M12 17.3v.1",
  back: "M14.5 5.5L8 12l6.5 6.5",
  forward: "M9.5 5.5L16 12l-6.5 6.5",
  external: "M14 4h6v6M20 4l-9 9M18 14v6H4V6h6",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4l-4 4",
};

export const Icon = ({ name }) => html`<svg viewBox="0 0 24 24" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
