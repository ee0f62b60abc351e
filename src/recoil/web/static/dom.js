// Putting the server's HTML in place.

const TOAST_MS = 7000;
// Attributes that the reader or the script sets, and that a redraw must keep.
const KEPT_ATTRIBUTES = ["open", "style", "data-new", "aria-busy"];

let toastTimer = 0;

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} html */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/**
 * Change only what differs, so that focus, selection, typing and frames survive.
 * @param {Node} old @param {Node} fresh
 */
export function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => {
    const present = old.childNodes[index];
    if (present) patch(present, node);
    else old.appendChild(node);
  });
  while (old.childNodes.length > wanted.length) old.lastChild?.remove();
}

/** @param {ChildNode} old @param {ChildNode} fresh */
export function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof HTMLElement && fresh instanceof HTMLElement && isSame(old, fresh))) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (KEPT_ATTRIBUTES.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (!("loaded" in fresh.dataset)) patchChildren(old, fresh);
}

/** @param {HTMLElement} old @param {HTMLElement} fresh */
function isSame(old, fresh) {
  const keys = ["id", "data-load", "data-figure"];
  const alike = keys.every((key) => old.getAttribute(key) === fresh.getAttribute(key));
  return alike && old.tagName === fresh.tagName;
}

/** @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}

/** @param {unknown} error */
export const complain = (error) => toast(/** @type {Error} */ (error).message);

/** Highlight the searched text. Syntax colours cut code into many nodes, so a match may span some. */
export function markMatches() {
  const wanted = document.querySelector("#search")?.getAttribute("value");
  if (!wanted || !CSS.highlights) return;
  const pattern = new RegExp(wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
  const matches = new Highlight();
  for (const block of document.querySelectorAll("#scroller :is(pre, summary, .notice, td)")) {
    /** @type {{node: Node, start: number}[]} */
    const pieces = [];
    let text = "";
    const walker = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
    for (let node = walker.nextNode(); node; node = walker.nextNode()) {
      pieces.push({ node, start: text.length });
      text += node.nodeValue;
    }
    for (const { index, 0: found } of text.matchAll(pattern)) {
      const end = index + found.length;
      const first = pieces.findLast((piece) => piece.start <= index);
      const last = pieces.findLast((piece) => piece.start < end);
      if (!(first && last)) continue;
      const range = new Range();
      range.setStart(first.node, index - first.start);
      range.setEnd(last.node, end - last.start);
      matches.add(range);
    }
  }
  CSS.highlights.set("match", matches);
}
