// The live page's controls. The server renders all HTML; the scripts fetch it and put it in place.

import { dialog, openDialog, refuseInDialog } from "./dialogs.js";
import { byId, complain, markMatches, parse, patchChildren, toast } from "./dom.js";
import { cursor, keepUpdating, load, request, updateNow } from "./server.js";
import {
  applyNews,
  describeTimeline,
  focusCell,
  showEarlier,
  showLater,
  showLatest,
  startTimeline,
  timeline,
} from "./timeline.js";

async function update() {
  const view = timeline ? describeTimeline() : {};
  const query = new URLSearchParams({ ...cursor, ...view });
  const news = await (await request(`${document.body.dataset.updates}&${query}`)).json();
  const draft = document.querySelector(".composer textarea:valid");
  if (news.reload && !draft && !dialog.open) location.reload();
  for (const [id, html] of Object.entries(news.regions ?? {})) patchChildren(byId(id), parse(html));
  Object.assign(cursor, news.cursor);
  byId("stale").hidden = !news.stale;
  if (timeline) applyNews(news, view);
}

/** @param {ParentNode} within */
const checkboxes = (within) =>
  /** @type {HTMLInputElement[]} */ ([...within.querySelectorAll("[type=checkbox]")]);

/** The section or folder that a checkbox stands for. @param {Element} box */
const scopeOf = (box) => /** @type {Element} */ (box.closest(".file, .files"));

/** Rows that are loaded later take the state of the checkbox above them. @param {Element} place */
function inheritPick(place) {
  const scope = place.closest(".file, .files");
  if (!(scope && checkboxes(scope)[0]?.checked)) return;
  for (const box of checkboxes(scope)) box.checked = true;
}

/** A folder's checkbox covers all below it, so clearing one of those clears it. @param {HTMLInputElement} box */
function pick(box) {
  for (const inner of checkboxes(scopeOf(box))) inner.checked = box.checked;
  for (const outer of checkboxes(document)) {
    if (!box.checked && scopeOf(outer).contains(box)) outer.checked = false;
  }
  byId("revert-picked").toggleAttribute("disabled", !document.querySelector(".files :checked"));
}

/** @param {HTMLElement} button */
async function press(button) {
  const { drawer, earlier, more } = button.dataset;
  if (drawer) {
    button.ariaExpanded = String(byId(drawer).classList.toggle("open"));
    byId(drawer).focus();
  } else if (button.dataset.dialog) {
    const picked = button.id === "revert-picked" ? checkboxes(document) : [];
    const picks = picked.filter((box) => box.checked).map((box) => box.value);
    openDialog(button, new URLSearchParams({ picks: picks.join() }));
  } else if (earlier || more) {
    button.toggleAttribute("disabled", true);
    await (earlier ? showEarlier(earlier) : showMore(button, more ?? "")).finally(() =>
      button.removeAttribute("disabled"),
    );
  } else if (button instanceof HTMLAnchorElement) {
    byId("export").hidePopover();
    // Fetched first, so that a refusal is shown and not saved as the file.
    const href = URL.createObjectURL(await (await request(button.href)).blob());
    Object.assign(document.createElement("a"), { href, download: button.download }).click();
  }
}

/** @param {HTMLElement} button @param {string} url */
async function showMore(button, url) {
  const pager = /** @type {HTMLElement} */ (button.parentElement);
  const list = /** @type {HTMLElement} */ (pager.parentElement);
  pager.replaceWith(parse(await load(url)));
  inheritPick(list);
  markMatches();
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} submitter */
async function submit(form, submitter) {
  const pairs = /** @type {[string, string][]} */ ([...new FormData(form, submitter)]);
  const fields = new URLSearchParams(pairs);
  if (form.role === "search") {
    if (fields.get("since")) fields.delete("ids");
    location.search = String(fields);
  } else if (form.dataset.dialogForm) {
    openDialog(form, fields);
  } else if (!form.ariaBusy) {
    form.ariaBusy = "true";
    try {
      await act(form, fields);
    } catch (error) {
      if (dialog.contains(form)) await refuseInDialog(error);
      else complain(error);
    }
    form.ariaBusy = null;
  }
}

/** @param {HTMLFormElement} form @param {URLSearchParams} fields */
async function act(form, fields) {
  const { message, open, allowed } = await (await request(form.action, fields)).json();
  form.reset();
  dialog.close();
  if (open) location.assign(open);
  else if (!timeline) location.reload();
  if (message) toast(message);
  if (allowed) {
    const offers = [...timeline.querySelectorAll(".blocked button")];
    const address = form.getAttribute("action")?.replace("/allow", "/confirm-allow");
    for (const offer of offers.filter((it) => it.getAttribute("data-dialog") === address)) {
      offer.replaceWith("Now allowed");
    }
  }
  if (fields.has("code")) showLatest();
  updateNow();
}

function closeDrawers() {
  for (const button of document.querySelectorAll("[data-drawer][aria-expanded=true]")) {
    /** @type {HTMLElement} */ (button).click();
    /** @type {HTMLElement} */ (button).focus();
  }
}

addEventListener("click", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  // The second half of a double click may land on a newer prompt, or on a newer plan.
  if (event.detail > 1 && target.closest("form[action] button")) event.preventDefault();
  if (target.closest("[data-close]")) dialog.close();
  if (target.closest("[data-reload]")) location.reload();
  if (target.closest("[data-later]")) showLater();
  if (target.closest("#to-latest")) showLatest();
  if (target.closest("main") && !target.closest("[data-drawer]")) closeDrawers();
  const button = target.closest(
    "[data-drawer], [data-dialog], [data-earlier], [data-more], [download]",
  );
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
  if (target instanceof HTMLInputElement && target.type === "checkbox") pick(target);
});

addEventListener(
  "toggle",
  ({ target }) => {
    if (!(target instanceof HTMLDetailsElement && target.open && target.dataset.load)) return;
    const content = /** @type {HTMLElement} */ (target.lastElementChild);
    // A folder keeps its rows, since some may be selected. A diff may have grown.
    if (target.matches(".folder") && content.hasChildNodes()) return;
    target.ariaBusy = "true";
    load(target.dataset.load)
      .then((html) => {
        content.replaceChildren(parse(html));
        inheritPick(content);
        markMatches();
      })
      .catch(complain)
      .finally(() => target.removeAttribute("aria-busy"));
  },
  true,
);

addEventListener("keydown", (event) => {
  const { key } = event;
  const target = /** @type {HTMLElement} */ (event.target);
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  const isInField = target.matches("input, textarea, select");
  if (key === "Escape" && !dialog.open) {
    if (isInField) target.blur();
    closeDrawers();
  }
  if (target instanceof HTMLTextAreaElement && key === "Enter" && (modified || event.shiftKey)) {
    event.preventDefault();
    target.form?.requestSubmit(event.altKey && !dialog.open ? byId("run-in-fork") : null);
  }
  if (modified || dialog.open || isInField) return;
  if (timeline && (key === "j" || key === "k")) focusCell(key === "j" ? 1 : -1);
  if (key === "/" || key === "c") {
    event.preventDefault();
    byId(key === "/" ? "search" : "code")?.focus();
  }
});

if (timeline) startTimeline();
markMatches();
keepUpdating(update);
