// Who is signed in. A browser has one sign-in at a time, which all of its tabs share or lose.
//
// The sign-in's mark lies in localStorage. A tab is signed in for as long as that is the mark that
// it joined, and it looks before every request, since a tab that slept may have missed the news.

import { Api } from "./api.js";
import { expected, Problem } from "./problem.js";
import { go, LINK, route } from "./route.js";
import { createContext, Store, useContext, useState } from "./view.js";

// Consoles under different prefixes of one origin keep their sign-ins apart.
const SUFFIX = location.pathname === "/" ? "" : `:${location.pathname}`;
const TOKEN = `stepwell-token${SUFFIX}`;
const MARK = `stepwell-sign-in${SUFFIX}`;
const RETRY_MS = 2000;

/** `visit` is { id, me, api, can, drafts } while somebody is signed in. */
export const identity = new Store({ isChecking: true });

export const Visit = createContext(null);

/** The visit, and with it the `fleet` and the `agents` as they were last read. */
export const useVisit = () => useContext(Visit);

/** Like `useState`, but what was typed outlives its form, until the visit ends or it is set to null. */
export function useDraft(name, blank) {
  const { drafts } = useVisit();
  const [, redraw] = useState();
  const set = (value) => {
    drafts.set(name, value);
    redraw({});
  };
  return [drafts.get(name) ?? blank, set];
}

export const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

const nameIn = (mark) => mark?.slice(mark.indexOf(" ") + 1);

async function whoHas(secret) {
  if (!/^[!-~]+$/.test(secret)) throw new Problem("A token has only ASCII characters, and no spaces.");
  const me = await new Api(secret).get("me");
  if (!me.roles.includes("read")) throw new Problem("The console needs a token with the role “read”.");
  return me;
}

function enter(secret, me) {
  // Two tenants may have staff of the same name.
  const name = me.tenant ? `${me.name} of ${me.tenant}` : me.name;
  if (nameIn(localStorage.getItem(MARK)) !== name) {
    localStorage.removeItem(TOKEN);
    localStorage.setItem(MARK, `${randomId()} ${name}`);
  }
  sessionStorage.setItem(TOKEN, secret);
  sessionStorage.setItem(MARK, localStorage.getItem(MARK));
  const isOver = () => identity.value.visit !== visit;
  const api = new Api(secret, {
    before() {
      leaveIfReplaced();
      if (isOver()) throw new Problem("You are signed out, so nothing was sent.");
    },
    onUnknown: () => isOver() || forget(secret),
  });
  // To "operate" is to change budgets and tenants' entries, which no tenant's own admin may.
  const can = (role) => (role === "operate" ? can("admin") && !me.tenant : me.roles.includes(role));
  const visit = { id: randomId(), me, api, can, drafts: new Map() };
  identity.set({ visit });
}

function leave(problem) {
  sessionStorage.removeItem(TOKEN);
  sessionStorage.removeItem(MARK);
  identity.set({ problem });
}

function forget(secret) {
  if (localStorage.getItem(TOKEN) === secret) localStorage.removeItem(TOKEN);
  leave("That token is no longer accepted. Sign in again.");
}

function leaveIfReplaced() {
  const [own, shared] = [sessionStorage.getItem(MARK), localStorage.getItem(MARK)];
  if (own === null || own === shared) return;
  leave(shared ? `Another tab signed in as ${nameIn(shared)}, so this one is signed out.` : "You signed out in another tab.");
}

export async function signIn(secret, remember) {
  enter(secret, await whoHas(secret));
  if (remember) localStorage.setItem(TOKEN, secret);
}

export function signOut() {
  localStorage.removeItem(TOKEN);
  localStorage.removeItem(MARK);
  leave();
}

/** Sign in with a token that nobody is there to type again. Return why it was refused, if it was. */
async function resume(secret, isStillWanted = () => true) {
  identity.set({ isChecking: true });
  while (true) {
    try {
      const me = await whoHas(secret);
      return isStillWanted() ? enter(secret, me) : leave("You signed out in another tab.");
    } catch (error) {
      if (expected(error).isLasting) return error;
      identity.set({ isChecking: true, problem: `${error.message} Trying again.` });
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

/** Sign in by the link in the address if it has a good one, and otherwise by what is stored. */
export async function start() {
  let linkProblem;
  if (location.hash.startsWith(LINK)) {
    const linked = location.hash.slice(LINK.length);
    go(route.value.section ? route.value.hash : "#/", { replace: true });
    if (!(await resume(linked))) return;
    linkProblem = "The token in that link is not accepted.";
  }
  leaveIfReplaced();
  const stored = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);
  const secret = stored();
  if (!secret) identity.set({ problem: linkProblem ?? identity.value.problem });
  else if (await resume(secret, () => stored() === secret)) forget(secret);
  else if (linkProblem) identity.set({ ...identity.value, problem: linkProblem });
}

addEventListener("hashchange", () => location.hash.startsWith(LINK) && start());
for (const type of ["storage", "pageshow", "focus"]) addEventListener(type, leaveIfReplaced);
