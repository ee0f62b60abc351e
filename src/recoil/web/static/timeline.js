// A session's timeline: adding entries, keeping the reader's place, and marking what is new.

import { byId, markMatches, parse, patch, patchChildren } from "./dom.js";
import { cursor, isConnected, load, POLL_MS, sleep, updateNow } from "./server.js";

const MAX_ENTRIES = 150;
const VARIABLES_MS = 5000;
const ADDRESS_MS = 300;

/** Null in the other views. */
export const timeline = byId("timeline");
const scroller = byId("scroller");
/** Whether the view stays at the end as entries arrive. */
let following = false;
/** What the reader has asked for with a button. @type {"" | "next" | "latest"} */
let asked = "";
/** The time of the latest entry that has been on the screen, and the one that the server knows. */
let [seen, reported] = [0, 0];
let lastTop = 0;
let addressTimer = 0;

/** @param {Element | undefined} entry */
const timeOf = (entry) => Number(entry?.getAttribute("data-time") ?? 0);
const shownEntries = () => [...timeline.querySelectorAll(":scope > :not(.earlier)")];

/** The arguments with which an update gets the entries that this view needs. */
export function describeTimeline() {
  const entries = shownEntries();
  const isFull = entries.length > MAX_ENTRIES;
  const wanted = following ? "latest" : isFull ? "pager" : "next";
  /** @type {Record<string, string>} */
  const view = {
    oldest: String(byId("earlier") ? timeOf(entries[0]) : 0),
    newest: String(timeOf(entries.at(-1))),
    wants: asked || (byId("later") ? "" : wanted),
    more: asked,
  };
  // Asking for everything brings the last page alone, which keeps a long watch light.
  if (following && isFull) Object.assign(view, { newest: "0", more: "latest" });
  // The server writes this to disk, so it is sent only once it has stopped moving.
  const before = seen;
  noteSeen();
  if (seen === before && seen > reported) {
    reported = seen;
    view.seen = String(seen);
  }
  return view;
}

/**
 * Merge the entries of an update into the timeline, by time.
 * @param {{entries?: string, replaces?: boolean}} news @param {Record<string, string>} view
 */
export function applyNews({ entries, replaces }, view) {
  if (entries === undefined) return;
  if (view.more === asked) asked = "";
  if (view.wants) byId("later")?.remove();
  if (replaces) timeline.replaceChildren();
  following ||= view.more === "latest";
  for (const entry of [...parse(entries).children]) {
    const old = document.getElementById(entry.id);
    if (old) {
      patch(old, entry);
      continue;
    }
    const next = [...timeline.children].find((it) => timeOf(it) > timeOf(entry));
    timeline.insertBefore(entry, next ?? null);
    if (document.hidden || !following) markIfNew(entry);
  }
  // Nobody is watching, so the view stays where the reader will want to go on.
  if (document.hidden && timeline.querySelector("[data-new]")) following = false;
  markMatches();
  drawButton();
}

/** @param {Element} entry */
function markIfNew(entry) {
  if (seen && timeOf(entry) > seen && !entry.matches(".earlier"))
    entry.setAttribute("data-new", "");
}

function noteSeen() {
  // A search shows only some entries, so it says nothing of the others.
  if (document.hidden || byId("nothing")) return;
  const bottom = scroller.getBoundingClientRect().bottom;
  const last = shownEntries().findLast((it) => it.getBoundingClientRect().top < bottom);
  seen = Math.max(seen, timeOf(last));
}

function drawButton() {
  const button = byId("to-latest");
  const unseen = shownEntries().filter((it) => it.matches("[data-new]") && timeOf(it) > seen);
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  button.hidden = following || (isAtEnd && !byId("later"));
  button.classList.toggle("is-new", unseen.length > 0);
  const count = `${unseen.length}${byId("later") ? "+" : ""} new`;
  button.textContent = `${unseen.length ? count : "Latest"} ↓`;
}

export function showLater() {
  asked = "next";
  following = false;
  updateNow();
}

export function showLatest() {
  following = !byId("later");
  asked = following ? "" : "latest";
  if (following) scroller.scrollTo(0, scroller.scrollHeight);
  updateNow();
}

/** @param {string} url */
export async function showEarlier(url) {
  following = false;
  const html = await load(url);
  const [first] = /** @type {HTMLElement[]} */ (shownEntries());
  const top = first?.getBoundingClientRect().top ?? 0;
  byId("earlier")?.replaceWith(...parse(html).children);
  first?.focus({ preventScroll: true });
  scroller.scrollBy(0, (first?.getBoundingClientRect().top ?? 0) - top);
  markMatches();
}

/** @param {number} step */
export function focusCell(step) {
  const cells = [...timeline.querySelectorAll("article")];
  const index = cells.findIndex((cell) => cell.contains(document.activeElement));
  (index < 0 ? cells.at(-1) : cells[index + step])?.focus();
}

/** Put the session and the reader's place in the address, so that a reload returns to both. */
function updateAddress() {
  const address = new URL(location.href);
  const session = new URL(document.body.dataset.address ?? "", address).searchParams.get("log");
  address.searchParams.set("log", session ?? "");
  const top = scroller.getBoundingClientRect().top;
  const first = shownEntries().find((it) => it.getBoundingClientRect().bottom > top + 24);
  const linked = byId(location.hash.slice(1))?.getBoundingClientRect();
  if (!(linked && linked.bottom > top && linked.top < innerHeight)) {
    address.hash = "";
    if (first && !following) address.searchParams.set("at", first.id);
    else address.searchParams.delete("at");
  }
  history.replaceState(null, "", address);
}

function onScroll() {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  // Only the reader's own scrolling stops the following: content that grows moves nothing up.
  following = !byId("later") && (isAtEnd || (following && scroller.scrollTop >= lastTop));
  lastTop = scroller.scrollTop;
  noteSeen();
  drawButton();
  clearTimeout(addressTimer);
  addressTimer = setTimeout(updateAddress, ADDRESS_MS);
}

/** Each look costs the session a fork, so during a run of quick cells it looks only now and then. */
async function followVariables() {
  const panel = byId("panel");
  let [shown, shownAt, before] = ["", 0, cursor.version];
  while (panel) {
    const now = cursor.settled ?? cursor.version ?? "";
    const isDue = now === before || Date.now() - shownAt > VARIABLES_MS;
    if (now !== shown && isDue && isConnected() && !document.hidden && panel.checkVisibility()) {
      const html = await load(panel.dataset.variables ?? "").catch(() => "");
      if (html) patchChildren(panel, parse(html));
      [shown, shownAt] = [html && now, Date.now()];
    }
    before = now;
    await sleep(POLL_MS * 1.5);
  }
}

/** Open at the linked entry, or else at the first new one, or else at the end. */
export function startTimeline() {
  seen = reported = Number(timeline.dataset.seen);
  if (!byId("nothing")) shownEntries().forEach(markIfNew);
  const linked = document.getElementById(new URLSearchParams(location.search).get("at") ?? "");
  const start = linked ?? timeline.querySelector("[data-new]");
  start?.scrollIntoView();
  if (start && !linked) scroller.scrollBy(0, -24);
  following = !start;
  if (start) onScroll();
  updateAddress();
  scroller.addEventListener("scroll", onScroll);
  const keepAtEnd = () => following && scroller.scrollTo(0, scroller.scrollHeight);
  new ResizeObserver(keepAtEnd).observe(timeline);
  followVariables();
}
