// The page's one dialog, which shows a plan or a variable.

import { byId, complain, parse, patchChildren } from "./dom.js";
import { load } from "./server.js";

export const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
/** The request that filled the dialog. @type {[string, URLSearchParams]} */
let source = ["", new URLSearchParams()];
/** Requests wait for each other, so that quick clicks on Next each turn a page. */
let queue = Promise.resolve();

/** @param {string} url @param {URLSearchParams} fields */
async function fill(url, fields) {
  const wasOpen = dialog.open;
  const content = parse(await load(url, fields));
  if (wasOpen && !dialog.open) return;
  source = [url, fields];
  byId("refusal").textContent = "";
  if (dialog.open) patchChildren(byId("dialog-content"), content);
  else byId("dialog-content").replaceChildren(content);
  if (!dialog.open) dialog.showModal();
}

/**
 * Open the dialog at the address that `origin` has when its turn comes.
 * @param {HTMLElement} origin @param {URLSearchParams} fields
 */
export function openDialog(origin, fields) {
  queue = queue.then(async () => {
    if (dialog.open && !dialog.contains(origin)) return; // The second half of a double click.
    origin.ariaBusy = "true";
    await fill(origin.dataset.dialog ?? origin.dataset.dialogForm ?? "", fields).catch(showRefusal);
    origin.ariaBusy = null;
  });
}

/** @param {unknown} error */
function showRefusal(error) {
  if (dialog.open) byId("refusal").textContent = /** @type {Error} */ (error).message;
  else complain(error);
}

/** Say why the dialog's action was refused, above its plan as that is now. @param {unknown} error */
export async function refuseInDialog(error) {
  await fill(...source).catch(() => {});
  showRefusal(error);
}
