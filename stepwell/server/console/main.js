// The frame around the pages: signing in, the address, and keeping what is shown fresh.
//
// A page is a function of a `view`, and returns { title, load, render }, and `onkey` if it has
// shortcuts. `load` fetches, and `render` turns what was fetched into elements.

import { get, token } from "./api.js";
import { h, patch } from "./dom.js";
import { count } from "./format.js";
import { icon } from "./icons.js";
import { agentsPage } from "./pages/agents.js";
import { approvalsPage } from "./pages/approvals.js";
import { budgetsPage } from "./pages/budgets.js";
import { fleetPage } from "./pages/fleet.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { sessionPage } from "./pages/session.js";
import { signInPage } from "./pages/sign-in.js";
import { empty, notice } from "./widgets.js";

const REFRESH_MS = 2000;
const SECTIONS = { approvals: "Approvals", runs: "Runs", budgets: "Budgets", agents: "Agents", fleet: "Fleet" };
const PAGES = new Map(Object.entries({
  approvals: approvalsPage,
  runs: (view) => (view.id ? runPage : runsPage)(view),
  session: sessionPage,
  budgets: budgetsPage,
  agents: agentsPage,
  fleet: fleetPage,
}));

const app = document.getElementById("app");
const known = { me: null, fleet: null };
let current = null;

function signOut(why) {
  current?.leave();
  current = known.me = known.fleet = null;
  token.clear();
  document.title = "Sign in · Stepwell";
  app.replaceChildren(signInPage(why, navigate));
  app.querySelector("input").focus();
}

function navigate() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    known.me = null;
    history.replaceState(null, "", "#/approvals");
  }
  if (!token.get()) return signOut();
  const [route, search] = location.hash.slice(2).split("?");
  const [section, id] = route.split("/");
  if (!PAGES.has(section)) return location.replace("#/approvals");
  current?.leave();
  current = open(section, id, Object.fromEntries(new URLSearchParams(search)));
}

function open(section, id, query) {
  const left = new AbortController();
  const can = (role) => known.me.roles.includes(role);
  const page = PAGES.get(section)({ id, query, known, can, signal: left.signal, draw, refresh });
  let [loaded, drawn, failure, timer, loading, again] = [false, false, null, null, false, false];

  async function refresh() {
    // One load at a time, so that an old reply can't overtake a newer one.
    if (loading) return void (again = true);
    [loading, again] = [true, false];
    clearTimeout(timer);
    try {
      known.me ??= await get("me");
      // Out of sight, only the count in the tab's title is kept fresh.
      const loads = [get("fleet"), !(document.hidden && loaded) && page.load()];
      [known.fleet] = await Promise.all(loads);
      [loaded, failure] = [true, null];
    } catch (error) {
      failure = error;
    }
    loading = false;
    if (left.signal.aborted) return;
    if (failure?.status === 401) return signOut("That token is no longer accepted. Sign in again.");
    timer = setTimeout(refresh, again ? 250 : document.hidden ? 5 * REFRESH_MS : REFRESH_MS);
    draw();
  }

  function draw() {
    if (left.signal.aborted || !(loaded || failure)) return;
    const isLasting = failure?.status >= 400 && failure.status < 500;
    const body = isLasting || !loaded
      ? empty("alert", failure.status === 404 ? "Not found" : "This can't be shown", failure.message)
      : page.render();
    const stale = failure && loaded && !isLasting &&
      h("div.stale", { role: "alert", "data-key": "stale" }, notice("bad", "This page is out of date", h("p", `${failure.message} Trying again.`)));
    const pending = known.fleet?.pending_approvals;
    document.title = `${pending ? `(${count(pending)}) ` : ""}${page.title} · Stepwell`;
    patch(app, [
      sidebar(section === "session" ? "runs" : section),
      h("main", { "data-key": "main" }, stale, h("div.page", { "data-key": section }, body)),
    ]);
    if (!drawn) scrollTo(0, 0);
    drawn = true;
  }

  function leave() {
    left.abort();
    clearTimeout(timer);
  }

  refresh();
  return { page, refresh, leave };
}

function sidebar(here) {
  const { me, fleet } = known;
  const marks = {
    approvals: fleet?.pending_approvals > 0 && h("span.counter", count(fleet.pending_approvals)),
    fleet: fleet?.queues.some((queue) => queue.depth && !queue.workers) &&
      h("span.counter.bad", { title: "Steps are waiting in a queue with no worker" }, "!"),
  };
  return h("aside.sidebar", { "data-key": "sidebar" },
    h("a.brand", { href: "#/approvals" }, h("img", { src: "console/logo.svg", alt: "" }), "Stepwell"),
    h("nav", { "aria-label": "Sections" }, Object.entries(SECTIONS).map(([name, title]) =>
      h("a", { href: `#/${name}`, "aria-current": name === here && "page" }, icon(name), h("span", title), marks[name]))),
    h("div.me",
      h("div", h("strong", me?.name), h("small", me?.roles.includes("admin") ? "all roles" : me?.roles.join(", "))),
      h("button", { "aria-label": "Sign out", title: "Sign out", onclick: () => signOut() }, icon("leave"))));
}

addEventListener("hashchange", navigate);
addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input, textarea, select, dialog");
  if (!isTyping && !event.ctrlKey && !event.metaKey && !event.altKey) current?.page.onkey?.(event.key);
});
document.addEventListener("visibilitychange", () => current?.refresh());
navigate();
