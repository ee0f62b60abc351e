// The live page. The server renders all HTML; this fetches it and puts it in place.

const POLL_MS = 400;
const SLOW_POLL_MS = 1500;
const VARIABLES_MS = 5000;
const TOAST_MS = 7000;
const MAX_ENTRIES = 150;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
const scroller = byId("scroller");
const timeline = byId("timeline");
const token = new URLSearchParams(location.search).get("token") ?? "";
/** What the server has sent so far, in its own terms. @type {Record<string, string>} */
const cursor = JSON.parse(document.body.dataset.cursor ?? "{}");
let following = !location.hash && "live" in timeline.dataset;
let connected = true;
let toastTimer = 0;

/** @param {string} html */
function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/**
 * Change only what differs, so that focus, selection, typing and frames survive.
 * @param {Node} old @param {Node} fresh
 */
function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => {
    const present = old.childNodes[index];
    if (present) patch(present, node);
    else old.appendChild(node);
  });
  while (old.childNodes.length > wanted.length) old.lastChild?.remove();
}

/** @param {ChildNode} old @param {ChildNode} fresh */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof HTMLElement && fresh instanceof HTMLElement && isSame(old, fresh))) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "style" || value === old.getAttribute(name)) continue;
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

/** Merge entries into the timeline, by time. @param {string} html */
function place(html) {
  for (const entry of /** @type {HTMLElement[]} */ ([...parse(html).children])) {
    const shown = /** @type {HTMLElement[]} */ ([...timeline.children]);
    const old = shown.find((it) => it.id === entry.id);
    const next = shown.find((it) => Number(it.dataset.time) > Number(entry.dataset.time));
    if (old) patch(old, entry);
    else timeline.insertBefore(entry, next ?? null);
  }
}

/** @param {string} text */
function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}

/** The server's refusal is the error's message. @param {string} url @param {RequestInit} [options] */
async function request(url, options) {
  if (!connected) throw new Error("The page is not connected. Run recoil ui again.");
  const reply = await fetch(url, options);
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}

/** @param {string} url */
const load = async (url) => (await request(url)).text();

async function update() {
  const oldest = timeline.querySelector("article")?.dataset.time ?? "0";
  const query = new URLSearchParams({ ...cursor, oldest });
  // Asking for everything brings the last page alone, which keeps a long watch light.
  if (following && timeline.children.length > MAX_ENTRIES) {
    for (const name of ["since", "floor", "version"]) query.set(name, "0");
  }
  const news = await (await request(`${document.body.dataset.updates}&${query}`)).json();
  const draft = document.querySelector("textarea")?.value;
  if (news.reload && !draft) location.reload();
  for (const [id, html] of Object.entries(news.regions ?? {})) patchChildren(byId(id), parse(html));
  // Someone who is reading further up keeps their place until they come back to the end.
  if (news.replaces && !following) return;
  Object.assign(cursor, news.cursor);
  if (news.replaces) timeline.replaceChildren(...parse(news.entries).children);
  else if (news.entries) place(news.entries);
}

/** Another program may have taken the port, so the token waits until the server proves it has it. */
async function reconnect() {
  const challenge = crypto.randomUUID();
  const proof = (await fetch(`/?challenge=${challenge}`)).headers.get("Recoil-Proof");
  const secret = new TextEncoder().encode(`${challenge} ${location.port} ${token}`);
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", secret));
  connected = proof === btoa(String.fromCharCode(...digest));
}

async function followLog() {
  for (;;) {
    await sleep(connected && !document.hidden ? POLL_MS : SLOW_POLL_MS);
    try {
      if (!connected) await reconnect();
      await update();
    } catch (error) {
      // That is how `fetch` reports a failed connection.
      if (error instanceof TypeError) connected = false;
      else if (connected) complain(/** @type {Error} */ (error));
    }
    byId("offline").hidden = connected;
  }
}

/** Each look costs the session a fork, so during a run of quick cells it looks only now and then. */
async function followVariables() {
  const panel = byId("variables");
  const state = () => String(cursor.since === undefined ? cursor.version : cursor.settled);
  let [shown, shownAt, before] = ["", 0, state()];
  while (panel) {
    const now = state();
    const isDue = now === before || Date.now() - shownAt > VARIABLES_MS;
    if (now !== shown && isDue && connected && !document.hidden && panel.checkVisibility()) {
      const html = await load(panel.dataset.url ?? "").catch(() => "");
      if (html) patchChildren(panel, parse(html));
      [shown, shownAt] = [html && now, Date.now()];
    }
    before = now;
    await sleep(POLL_MS * 1.5);
  }
}

/** @param {HTMLElement} button */
async function press(button) {
  const { drawer, dialog: url, earlier } = button.dataset;
  if (drawer) {
    button.ariaExpanded = String(byId(drawer).classList.toggle("open"));
    byId(drawer).focus();
  } else if (url) {
    const content = parse(await load(url));
    if (dialog.open) patchChildren(dialog, content);
    else dialog.replaceChildren(content);
    dialog.showModal();
  } else if (earlier) {
    following = false;
    const html = await load(earlier);
    const next = /** @type {HTMLElement | null} */ (button.parentElement?.nextElementSibling);
    const top = next?.getBoundingClientRect().top ?? 0;
    button.parentElement?.replaceWith(...parse(html).children);
    next?.focus({ preventScroll: true });
    scroller.scrollBy(0, (next?.getBoundingClientRect().top ?? 0) - top);
  } else if (button instanceof HTMLAnchorElement) {
    // Fetched first, so that a refusal is shown and not saved as the file.
    const href = URL.createObjectURL(await (await request(button.href)).blob());
    Object.assign(document.createElement("a"), { href, download: button.download }).click();
    byId("export").hidePopover();
  }
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} submitter */
async function submit(form, submitter) {
  const pairs = /** @type {[string, string][]} */ ([...new FormData(form, submitter)]);
  const fields = new URLSearchParams(pairs);
  if (form.role === "search") {
    location.search = String(fields);
    return;
  }
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    const reply = await request(form.action, { method: "POST", body: fields });
    const { message, open, allowed } = await reply.json();
    form.reset();
    // A revert may have been drawn while it was half done.
    cursor.version = "";
    if (open) location.assign(open);
    if (message) toast(message);
    for (const offer of allowed ? timeline.querySelectorAll("button") : []) {
      if (offer.dataset.dialog === form.getAttribute("action")) offer.replaceWith("Now allowed");
    }
    following ||= fields.has("code");
  } finally {
    form.ariaBusy = null;
    dialog.close();
  }
}

function closeDrawers() {
  for (const button of document.querySelectorAll("[data-drawer][aria-expanded=true]")) {
    /** @type {HTMLElement} */ (button).click();
    /** @type {HTMLElement} */ (button).focus();
  }
}

/** @param {number} step */
function focusCell(step) {
  const cells = [...timeline.querySelectorAll("article")];
  const index = cells.findIndex((cell) => cell.contains(document.activeElement));
  (index < 0 ? cells.at(-1) : cells[index + step])?.focus();
}

/** @param {Error} error */
const complain = (error) => toast(error.message);

addEventListener("click", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (target.closest("[data-close]")) dialog.close();
  if (target.closest("main") && !target.closest("[data-drawer]")) closeDrawers();
  const button = target.closest("[data-drawer], [data-dialog], [data-earlier], [download]");
  if (!(button instanceof HTMLElement)) return;
  event.preventDefault();
  press(button).catch(complain);
});

addEventListener("submit", (event) => {
  event.preventDefault();
  submit(/** @type {HTMLFormElement} */ (event.target), event.submitter).catch(complain);
});

addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement) target.form?.requestSubmit();
});

addEventListener(
  "toggle",
  ({ target }) => {
    if (!(target instanceof HTMLDetailsElement && target.open && target.dataset.load)) return;
    load(target.dataset.load)
      .then((html) => target.querySelector("[data-loaded]")?.replaceChildren(parse(html)))
      .catch(complain);
  },
  true,
);

addEventListener("keydown", (event) => {
  const { target, key } = event;
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  if (key === "Escape" && !dialog.open) closeDrawers();
  if (target instanceof HTMLTextAreaElement && key === "Enter" && (modified || event.shiftKey)) {
    event.preventDefault();
    target.form?.requestSubmit(event.altKey ? byId("run-in-fork") : null);
  }
  if (
    modified ||
    dialog.open ||
    /** @type {Element} */ (target).matches("input, textarea, select")
  ) {
    return;
  }
  if (key === "j" || key === "k") focusCell(key === "j" ? 1 : -1);
  if (key === "/" || key === "c") {
    event.preventDefault();
    byId(key === "/" ? "search" : "code")?.focus();
  }
});

// Only the reader's own scrolling stops the following: content that grows moves nothing up.
let lastTop = 0;
scroller.addEventListener("scroll", () => {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  following = "live" in timeline.dataset && (atEnd || (following && scroller.scrollTop >= lastTop));
  lastTop = scroller.scrollTop;
});
new ResizeObserver(() => following && scroller.scrollTo(0, scroller.scrollHeight)).observe(
  timeline,
);

followLog();
followVariables();
