// Short notes that something was done. A failure is never one: it stays where it happened.

import { html, Store, useStore } from "../core/view.js";

const SHOWN_MS = 5000;
const notes = new Store([]);

export function toast(message) {
  const note = { message };
  notes.set([...notes.value, note]);
  setTimeout(() => notes.set(notes.value.filter((other) => other !== note)), SHOWN_MS);
}

export const Toasts = () => html`
  <div id="toasts" role="status">${useStore(notes).map(({ message }) => html`<div class="toast">${message}</div>`)}</div>`;
