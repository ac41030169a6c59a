import { get, token } from "../api.js";
import { field } from "../dialogs.js";
import { h } from "../dom.js";

export function signInPage(why, onSignedIn) {
  const secret = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const problem = h("p.problem", { role: "alert" }, why);

  async function onsubmit(event) {
    event.preventDefault();
    const given = secret.value.trim();
    try {
      if (!/^[!-~]+$/.test(given)) throw new Error("A token has only ASCII characters, and no spaces.");
      const me = await get("me", {}, { secret: given });
      if (!me.roles.includes("read")) throw new Error("The console needs a token with the role “read”.");
      token.set(given, remember.checked);
      onSignedIn();
    } catch (error) {
      problem.textContent = error.message;
    }
  }

  return h("main.sign-in", { "data-key": "sign-in" },
    h("form.card", { onsubmit },
      h("img", { src: "console/logo.svg", alt: "" }),
      h("h1", "Sign in to Stepwell"),
      h("p.lead", "Your decisions bear your token's name."),
      field("Token", secret, ["With none configured, ", h("code", "stepwell serve"), " prints one."]),
      h("label.choice", remember, "Stay signed in on this device"),
      problem,
      h("button.button.primary", "Sign in")));
}
