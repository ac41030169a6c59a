// Reading from the API, and keeping what was read fresh.

import { withQuery } from "./api.js";
import { useVisit } from "./identity.js";
import { expected } from "./problem.js";
import { Store, useEffect, useListener, useRef, useState } from "./view.js";

export const REFRESH_MS = 2000;
const LEAST_GAP_MS = 200;

/** The problems of the reads that go on showing an older reply. */
export const outages = new Store([]);

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Read `route` again and again. It returns { data, problem, refresh }. `data` is only ever a reply
 * to this very route and query: when they change, it is undefined until the new reply is in.
 *
 * A null `route` reads nothing. `every`, given a reply and the ms that it took, gives the pause after
 * it, or null if it can't change.
 * A tab that is out of sight reads nothing, unless `evenIfHidden`.
 */
export function useRead(route, query, { every = () => REFRESH_MS, evenIfHidden = false } = {}) {
  const { api } = useVisit();
  const asked = route && withQuery(route, query);
  const [read, setRead] = useState({});
  const wake = useRef(() => {});

  // One request at a time, so that an old reply can't overtake a newer one.
  async function keepReading(signal) {
    let data;
    while (!signal.aborted) {
      const woken = new Promise((resolve) => {
        wake.current = resolve;
      });
      const began = performance.now();
      let problem;
      try {
        data = await api.get(asked, signal);
      } catch (error) {
        problem = expected(error);
        if (problem.isLasting) data = undefined;
      }
      if (signal.aborted) return;
      setRead({ asked, data, problem });
      const pause = problem ? REFRESH_MS : every(data, performance.now() - began);
      const isPaused = pause === null || (document.hidden && !evenIfHidden);
      await Promise.all([sleep(LEAST_GAP_MS), isPaused ? woken : Promise.race([woken, sleep(pause)])]);
    }
  }

  useEffect(() => {
    const left = new AbortController();
    if (asked) keepReading(left.signal);
    return () => left.abort();
  }, [asked]);
  useListener(document, "visibilitychange", () => document.hidden || wake.current());

  const { data, problem } = read.asked === asked ? read : {};
  const outage = data && problem;
  useEffect(() => {
    if (!outage) return undefined;
    outages.set([...outages.value, outage]);
    return () => outages.set(outages.value.filter((other) => other !== outage));
  }, [outage]);
  return { data, problem, refresh: () => wake.current() };
}
