// The files of a message or a value. An image is shown; any other file can only be saved.

import { path, withQuery } from "../core/api.js";
import { count } from "../core/format.js";
import { useVisit } from "../core/identity.js";
import { asJson } from "../core/json.js";
import { expected } from "../core/problem.js";
import { useRead } from "../core/reading.js";
import { html, useEffect, useRef, useState } from "../core/view.js";
import { spelt } from "./values.js";

const IMAGES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const FILE_ID = /file_[a-z]{24}(?![a-z])/g;
const MOST_FILES = 100;

/** Each gives the function from a file's id to its route. */
export const ofRun = (run) => (id) => path`runs/${run}/files/${id}`;
export const ofSession = (agent, session_id, user_id, tenant) => (id) =>
  withQuery(path`session-files/${id}`, { agent, session_id, user_id, tenant });

export function Files({ files, routeOf }) {
  return files.length > 0 && html`
    <div class="files">${files.map((file) => html`<${File} key=${routeOf(file.id)} file=${file} route=${routeOf(file.id)} />`)}</div>`;
}

/** The run's files that a value names by their ids. */
export function FilesIn({ value, run }) {
  const ids = [...new Set(asJson(value ?? null).match(FILE_ID))].slice(0, MOST_FILES);
  return ids.length > 0 && html`
    <div class="files">${ids.map((id) => html`<${Named} key=${ofRun(run)(id)} route=${ofRun(run)(id)} />`)}</div>`;
}

function Named({ route }) {
  const { data: file, problem } = useRead(`${route}/info`, {}, { every: () => null });
  return file ? html`<${File} file=${file} route=${route} />` : problem && html`<p class="quiet">${problem.message}</p>`;
}

function File({ file, route }) {
  const { api } = useVisit();
  const [{ url, problem }, setRead] = useState({});
  const figure = useRef();
  const isImage = IMAGES.includes(file.media_type);

  // An image is fetched once it is in sight, since a page may have hundreds.
  useEffect(() => {
    if (!isImage) return undefined;
    const left = new AbortController();
    const sight = new IntersectionObserver(async (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      sight.disconnect();
      try {
        setRead({ url: await urlOf(api, route, file.media_type, left.signal) });
      } catch (error) {
        if (!left.signal.aborted) setRead({ problem: expected(error) });
      }
    });
    sight.observe(figure.current);
    return () => {
      sight.disconnect();
      left.abort();
    };
  }, [route]);
  useEffect(() => () => url && URL.revokeObjectURL(url), [url]);

  async function save() {
    try {
      const href = await urlOf(api, route, "application/octet-stream");
      Object.assign(document.createElement("a"), { href, download: savedName(file) }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      setRead({ url, problem: expected(error) });
    }
  }

  const measure = isImage ? `${file.width} × ${file.height}` : file.pages ? `PDF, ${count(file.pages)} ${file.pages > 1 ? "pages" : "page"}` : "Text";
  return html`
    <figure class="file" ref=${figure}>
      ${url && html`<img src=${url} alt=${file.name ?? "An image"} />`}
      <figcaption>
        <span><strong>${spelt(file.name ?? file.id)}</strong> ${measure} · ${count(Math.ceil(file.size / 1000))} kB</span>
        <button type="button" class="button" onClick=${save}>Save</button>
      </figcaption>
      ${problem && html`<p class="quiet">${problem.message}</p>`}
    </figure>`;
}

/** Such an address is of the console's own origin, so its type is never one that a browser runs. */
async function urlOf(api, route, type, signal) {
  return URL.createObjectURL(new Blob([await api.bytes(route, signal)], { type }));
}

/** The ending is of the real type, so that text named "a.html" or "a.bat" is saved as text. */
function savedName({ id, name, media_type: type }) {
  const ending = { "text/plain": "txt", "image/jpeg": "jpg" }[type] ?? type.split("/")[1];
  return name?.toLowerCase().endsWith(`.${ending}`) ? name : `${name ?? id}.${ending}`;
}
