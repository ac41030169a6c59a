// A run's events say when to read it again, and carry the text that it streams.

import { useVisit } from "../../core/identity.js";
import { expected } from "../../core/problem.js";
import { REFRESH_MS, sleep } from "../../core/reading.js";
import { useEffect, useListener, useRef, useState } from "../../core/view.js";

function after(heard, { number, type, data, at }) {
  if (type === "output.delta") return { ...heard, number, draft: heard.draft + data.text };
  if (["model.started", "output.reset", "output.withheld"].includes(type)) return { ...heard, number, draft: "" };
  if (type === "run.paused") return { ...heard, number, pauses: [...heard.pauses, { budget: data.budget, from: at }] };
  const last = heard.pauses.at(-1);
  const isPauseOver = last && !last.to && ["run.unpaused", "run.completed"].includes(type);
  const pauses = isPauseOver ? heard.pauses.with(-1, { ...last, to: at }) : heard.pauses;
  return { ...heard, number, pauses, endedAt: type === "run.completed" ? at : null };
}

/** Follow a run, and return { draft, pauses }. `onChange` is called when more than text has come. */
export function useEvents(runId, onChange) {
  const { api } = useVisit();
  const heard = useRef({ number: 0, draft: "", endedAt: null, pauses: [] });
  const [, redraw] = useState();
  // A browser has six connections for a server, and tabs out of sight must not hold them all.
  const [isHidden, setHidden] = useState(document.hidden);
  useListener(document, "visibilitychange", () => setHidden(document.hidden));

  async function listen(signal) {
    while (!signal.aborted && !heard.current.endedAt) {
      try {
        for await (const batch of api.events(runId, heard.current.number, signal)) {
          heard.current = batch.reduce(after, heard.current);
          if (batch.some(({ type }) => type !== "output.delta")) onChange();
          redraw({});
        }
      } catch (error) {
        // The page's own read reports an outage.
        if (expected(error).isLasting) return;
      }
      await sleep(REFRESH_MS);
    }
  }

  useEffect(() => {
    const left = new AbortController();
    if (runId && !isHidden) listen(left.signal);
    return () => left.abort();
  }, [runId, isHidden]);
  return heard.current;
}
