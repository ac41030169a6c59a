// A button that deletes something, after asking. Only an admin sees it.

import { useVisit } from "../core/identity.js";
import { html, useState } from "../core/view.js";
import { toast } from "../parts/toasts.js";
import { spelt } from "../parts/values.js";
import { Button } from "../parts/widgets.js";
import { Dialog } from "./dialog.js";

/** `noun` says what it is, `name` which one, and `lead` what is lost. */
export function Delete({ route, noun, name, lead, look = "wary", onDone }) {
  const { api, can } = useVisit();
  const [isAsking, setAsking] = useState(false);
  async function act() {
    const { deleted } = await api.send("DELETE", route);
    toast(deleted ? `The ${noun} is deleted.` : `The ${noun} was gone already.`);
    onDone();
  }
  return can("admin") && html`
    <${Button} kind=${look} onClick=${() => setAsking(true)}>Delete<//>
    ${isAsking && html`
      <${Dialog} title=${`Delete this ${noun}?`} lead=${lead} verb=${`Delete ${noun}`} tone="danger" act=${act}
        onClose=${() => setAsking(false)}><strong>${spelt(name)}</strong><//>`}`;
}
