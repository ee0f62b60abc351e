// Requests to `recoil ui`, and the loop that asks it for news.

import { byId, complain } from "./dom.js";

export const POLL_MS = 400;
const SLOW_POLL_MS = 1500;
const OFFLINE = {
  gone:
    "Not connected. If you run recoil ui again within three minutes, this page catches up. " +
    "After that, open the address that it prints.",
  replaced: "This link has expired. Open the address that recoil ui printed.",
};

const token = new URLSearchParams(location.search).get("token") ?? "";
/** @type {"connected" | keyof typeof OFFLINE} */
let connection = "connected";
let wake = () => {};

/** What the server has sent so far, in its own terms. @type {Record<string, string>} */
export const cursor = JSON.parse(document.body.dataset.cursor ?? "{}");

/** @param {number} ms */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const isConnected = () => connection === "connected";

/**
 * A GET or, with `fields`, a POST. The server's refusal is the error's message.
 * @param {string} url @param {URLSearchParams} [fields]
 */
export async function request(url, fields) {
  if (connection !== "connected") throw new Error(OFFLINE[connection]);
  const reply = await fetch(url, fields && { method: "POST", body: fields });
  if (reply.status === 401) connection = "replaced";
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}

/** @param {string} url @param {URLSearchParams} [fields] */
export const load = async (url, fields) => (await request(url, fields)).text();

/** Another program may have taken the port, so the token waits until the server proves it has it. */
async function reconnect() {
  const challenge = crypto.randomUUID();
  const proof = (await fetch(`/?challenge=${challenge}`)).headers.get("Recoil-Proof");
  const secret = new TextEncoder().encode(`${challenge} ${location.port} ${token}`);
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", secret));
  connection = proof === btoa(String.fromCharCode(...digest)) ? "connected" : "replaced";
}

/** Cut short the wait for the next update. */
export const updateNow = () => wake();

/** Call `update` for ever, one call at a time. @param {() => Promise<void>} update */
export async function keepUpdating(update) {
  for (;;) {
    await new Promise((resolve) => {
      wake = () => resolve(null);
      setTimeout(resolve, isConnected() && !document.hidden ? POLL_MS : SLOW_POLL_MS);
    });
    try {
      if (!isConnected()) await reconnect();
      await update();
    } catch (error) {
      // That is how `fetch` reports a failed connection.
      if (error instanceof TypeError) connection = "gone";
      else if (isConnected()) complain(error);
    }
    byId("offline").hidden = isConnected();
    byId("offline").textContent = connection === "connected" ? "" : OFFLINE[connection];
  }
}
