// Making changes: one at a time, and only by somebody who has had time to read.

import { expected } from "./problem.js";
import { useEffect, useListener, useMemo, useRef, useState } from "./view.js";

const TIME_TO_READ_MS = 800;

/** `run` awaits a function, unless one is under way, and keeps the Problem that it throws. */
export function useAction() {
  const [state, setState] = useState({ isSending: false });
  const isSending = useRef(false);
  async function run(act) {
    if (isSending.current) return;
    isSending.current = true;
    setState({ isSending: true });
    let problem;
    try {
      await act();
    } catch (error) {
      problem = expected(error);
    } finally {
      isSending.current = false;
      setState({ isSending: false, problem });
    }
  }
  return { ...state, run };
}

/**
 * Whether what is `shown` has been on screen for long enough that a click can be meant for it. Until then,
 * each tap and each repeat of a held key starts the time again: they were meant for what was there.
 */
export function useArmed(...shown) {
  // A new one at each change, so that what goes and comes back must be read again.
  const subject = useMemo(() => ({}), shown);
  const [armedFor, setArmedFor] = useState(null);
  const timer = useRef();
  const isArmed = armedFor === subject;
  function restart() {
    clearTimeout(timer.current);
    if (!document.hidden) timer.current = setTimeout(() => setArmedFor(subject), TIME_TO_READ_MS);
  }
  useEffect(() => {
    restart();
    return () => clearTimeout(timer.current);
  }, [subject]);
  useListener(document, "pointerdown", () => isArmed || restart());
  useListener(document, "keydown", (event) => isArmed || !event.repeat || restart());
  useListener(document, "visibilitychange", () => isArmed || restart());
  return isArmed;
}
