// A form that opens over the page. It belongs to the component that shows it, and goes with that.

import { useAction, useArmed } from "../core/acting.js";
import { html, useEffect, useRef } from "../core/view.js";
import { Button, Notice } from "../parts/widgets.js";
import { FormProblem } from "./fields.js";

/**
 * `act` is awaited when the form is sent. If it throws a Problem, the dialog stays and says why.
 * What is sent can't be called back, so until the answer comes the dialog can't be dismissed.
 * `blocked` says why the form can no longer be sent.
 */
export function Dialog({ title, lead, verb, tone = "primary", dismiss = "Cancel", blocked, act, onClose, children }) {
  const element = useRef();
  const { isSending, problem, run } = useAction();
  const maySend = useArmed(title, blocked) && !isSending && !blocked;
  useEffect(() => {
    const dialog = element.current;
    dialog.showModal();
    return () => dialog.close();
  }, []);

  function onSubmit(event) {
    event.preventDefault();
    if (maySend) run(async () => onClose(await act()));
  }
  // A browser lets a second Escape, or a phone's Back, close a dialog whatever the page says.
  const onClosed = ({ target }) => target.isConnected && (isSending ? target.showModal() : onClose());
  const isInDoubt = problem && !problem.isLasting;

  return html`
    <dialog ref=${element} aria-label=${title} onCancel=${(event) => isSending && event.preventDefault()} onClose=${onClosed}>
      <form onSubmit=${onSubmit} novalidate>
        <header><h2>${title}</h2><p class="lead">${lead}</p></header>
        <${FormProblem.Provider} value=${problem}>
          <fieldset class="stack" disabled=${isSending}>${children}</fieldset>
        <//>
        ${blocked && !isSending
          ? html`<div role="alert"><${Notice} tone="warn" title=${blocked} /></div>`
          : problem && problem.field === undefined && html`<p class="problem" role="alert">${problem.message}</p>`}
        <div class="actions">
          ${isSending && html`<small role="status">Sending. It can't be called back.</small>`}
          <${Button} disabled=${isSending} onClick=${() => onClose()}>${blocked || isInDoubt ? "Close" : dismiss}<//>
          <button class="button ${tone}" disabled=${!maySend}>${verb}</button>
        </div>
      </form>
    </dialog>`;
}
