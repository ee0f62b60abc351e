// Sizes the frames that hold output, and gives them plotly's script. Their messages are untrusted,
// so only a number and a flag are read.

const MAX_FRAME_HEIGHT = 2000;

/** @type {Promise<string> | undefined} */
let plotlyLibrary;

addEventListener("message", async ({ source, data }) => {
  const frame = [...document.querySelectorAll("iframe")].find((it) => it.contentWindow === source);
  if (!frame) return;
  if (typeof data?.height === "number") {
    frame.style.height = `${Math.min(data.height, MAX_FRAME_HEIGHT)}px`;
  }
  if (data?.wantsPlotly && frame.dataset.figure) {
    plotlyLibrary ??= fetch(document.body.dataset.plotly ?? "data:,").then((reply) => reply.text());
    const message = { library: await plotlyLibrary, figure: frame.dataset.figure };
    frame.contentWindow?.postMessage(message, "*");
  }
});
