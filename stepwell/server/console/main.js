// The console is drawn from three things, each of which is kept in one place:
//
//   who is signed in    core/identity.js
//   what is open        the address, in core/route.js
//   what the API said   `useRead` in core/reading.js, which ties each reply to what was asked
//
// Everything else, dialogs and typed text included, lives under these and goes when they change.

import { identity, start } from "./core/identity.js";
import { html, render, useEffect, useStore } from "./core/view.js";
import { SignIn } from "./pages/sign-in.js";
import { Toasts, toast } from "./parts/toasts.js";
import { Shell } from "./shell.js";

function App() {
  const { visit, isChecking, problem } = useStore(identity);
  useEffect(() => {
    if (visit && problem) toast(`${problem} You are still signed in as ${visit.me.name}.`);
  }, [visit, problem]);
  return html`
    ${visit
      ? html`<${Shell} key=${visit.id} visit=${visit} />`
      : html`<${SignIn} isChecking=${isChecking} why=${problem} />`}
    <${Toasts} />`;
}

start();
render(html`<${App} />`, document.getElementById("app"));
