// The view library. In an html`` template a value only ever becomes text or an attribute.

import { useLayoutEffect, useState } from "../vendor/hooks.js";
// biome-ignore lint/correctness/noUnresolvedImports: it misses a default export that has no name.
import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export { useContext, useErrorBoundary, useId, useMemo, useRef, useState } from "../vendor/hooks.js";
export { createContext, render } from "../vendor/preact.js";

export const html = htm.bind(h);

/** Effects run before the browser paints, so no frame or click comes between a change and them. */
export const useEffect = useLayoutEffect;

/** A value that lives outside the page, and that components follow with `useStore`. */
export class Store {
  listeners = new Set();

  constructor(value) {
    this.value = value;
  }

  set(value) {
    this.value = value;
    for (const listener of this.listeners) listener(value);
  }
}

export function useStore(store) {
  const [, redraw] = useState(store.value);
  useEffect(() => {
    store.listeners.add(redraw);
    redraw(store.value);
    return () => store.listeners.delete(redraw);
  }, [store]);
  return store.value;
}

/** Listen for as long as the component is shown. */
export function useListener(target, type, listener) {
  useEffect(() => {
    target.addEventListener(type, listener, true);
    return () => target.removeEventListener(type, listener, true);
  });
}
