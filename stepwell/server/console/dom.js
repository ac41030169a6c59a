// Building and updating the page. A string only ever becomes a text node, so text stays text.

const HANDLERS = ["onclick", "onchange", "onsubmit"];

const nodesOf = (children) => [children].flat(Infinity)
  .filter((child) => child || child === 0)
  .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

/** h("a.button.small", { href }, "Open"). The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (HANDLERS.includes(name)) element[name] = value;
    // The content policy forbids the attribute, and allows the object.
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/**
 * Make `parent` hold `children`, changing only what differs. So a refresh keeps the focus, the
 * selection, what was typed and what was unfolded. Elements of different `data-key` never merge.
 */
export function patch(parent, children) {
  const wanted = nodesOf(children);
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  const keyed = new Map([...parent.childNodes].map((old) => [keyOf(old), old]));
  let place = parent.firstChild;
  for (const node of wanted) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : !keyOf(place) && place;
    const kept = old && old.nodeName === node.nodeName ? update(old, node) : node;
    if (kept === place) place = place.nextSibling;
    else if (old && old === place) {
      place = place.nextSibling;
      old.replaceWith(kept);
    } else parent.insertBefore(kept, place);
  }
  while (place) {
    const next = place.nextSibling;
    place.remove();
    place = next;
  }
}

const keyOf = (node) => node?.dataset?.key;

function update(old, node) {
  if (!(node instanceof Element)) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = node.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = node[name];
  patch(old, [...node.childNodes]);
  return old;
}
