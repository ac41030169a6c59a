// The address says what is open: #/section/id?query. Nothing else holds a selection or a filter.

import { withQuery } from "./api.js";
import { Store, useEffect } from "./view.js";

/** An address that starts like this is no page: it holds a token, for identity.js. */
export const LINK = "#token=";

export function readRoute() {
  const [, section, id, search] = /^(?:#\/([^/?]*)\/?([^?]*)\??(.*))?/.exec(location.hash);
  return { hash: location.hash, section, id: id || undefined, query: Object.fromEntries(new URLSearchParams(search)) };
}

export const route = new Store(readRoute());

export const address = (place, query) => `#/${withQuery(place, query)}`;

const scrolls = new Map();

const hasMoved = () => location.hash !== route.value.hash && !location.hash.startsWith(LINK);

function follow() {
  if (!hasMoved()) return;
  scrolls.set(route.value.hash, scrollY);
  route.set(readRoute());
}

export function go(hash, { replace = false } = {}) {
  // The browser tells of a move a moment late, and the page that was left must not undo it.
  if (!(replace && hasMoved())) history[replace ? "replaceState" : "pushState"](null, "", hash);
  follow();
}

/** Name the tab, and once the page has its content, scroll to where it was left. */
export function usePage(title, isReady = true) {
  const { hash } = route.value;
  useEffect(() => pageTitle.set(title), [title]);
  useEffect(() => {
    if (isReady) scrollTo(0, scrolls.get(hash) ?? 0);
  }, [hash, isReady]);
}

export const pageTitle = new Store("");

history.scrollRestoration = "manual";
addEventListener("hashchange", follow);
