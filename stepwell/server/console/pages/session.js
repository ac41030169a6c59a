import { get, path, send, withQuery } from "../api.js";
import { ask } from "../dialogs.js";
import { h } from "../dom.js";
import { transcript } from "../transcript.js";
import { spelt } from "../values.js";
import { button, empty, heading, pager, toast } from "../widgets.js";

const PAGE_SIZE = 200;

export function sessionPage(view) {
  const { id = "", agent, user_id, cursor } = view.query;
  let page;

  async function load() {
    page = await get(path`sessions/${id}`, { agent, user_id, cursor, limit: PAGE_SIZE });
  }

  const erase = () => ask({
    title: "Delete this session?",
    lead: "The agent forgets these turns. Their runs keep their own transcripts until retention ends.",
    verb: "Delete session",
    tone: "danger",
    async act() {
      await send("DELETE", withQuery(path`sessions/${id}`, { agent, user_id }));
      toast("The session is deleted.");
      view.refresh();
    },
  });

  const render = () => [
    heading(["Session ", spelt(id)], ["The finished turns with ", agent, user_id && [", for ", spelt(user_id)], "."],
      view.can("admin") && page.items.length > 0 && button("Delete", erase, "wary", "cross")),
    h("div.card.narrow", page.items.length
      ? transcript(page.items, { agent })
      : empty("runs", "No finished turns", "A turn joins its session when its run ends.")),
    pager("session", view.query, page.next),
  ];

  return { title: "Session", load, render };
}
