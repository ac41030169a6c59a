import { useAction } from "../core/acting.js";
import { signIn } from "../core/identity.js";
import { html, useEffect, useState } from "../core/view.js";
import { binder, Checkbox, TextField } from "../forms/fields.js";

export function SignIn({ isChecking, why }) {
  const [typed, setTyped] = useState({ secret: "", remember: false });
  const { isSending, problem, run } = useAction();
  const bind = binder(typed, setTyped);
  useEffect(() => {
    document.title = "Sign in · Stepwell";
    document.querySelector(".sign-in input")?.focus();
  }, [isChecking]);

  function onSubmit(event) {
    event.preventDefault();
    run(() => signIn(typed.secret.trim(), typed.remember));
  }

  if (isChecking) return html`<main class="sign-in"><p class="lead" role="status">${why ?? "Signing in…"}</p></main>`;
  return html`
    <main class="sign-in">
      <form class="card" onSubmit=${onSubmit}>
        <img src="console/logo.svg" alt="" />
        <h1>Sign in to Stepwell</h1>
        <p class="lead">Your decisions bear your token's name.</p>
        <${TextField} ...${bind("secret")} label="Token" type="password" required autocomplete="current-password"
          hint=${html`With none configured, <code>stepwell serve</code> prints one.`} />
        <${Checkbox} ...${bind("remember")}>Stay signed in on this device<//>
        ${(problem || why) && html`<p class="problem" role="alert">${problem?.message ?? why}</p>`}
        <button class="button primary" disabled=${isSending}>Sign in</button>
      </form>
    </main>`;
}
