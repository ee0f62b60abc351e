// The only script that runs inside an output's frame. It reports the height, and draws plotly.

// No content policy covers WebRTC, and plotly's script comes from an environment that code can edit.
for (const name of ["RTCPeerConnection", "webkitRTCPeerConnection"]) {
  Reflect.deleteProperty(window, name);
}

addEventListener("DOMContentLoaded", () => {
  const root = document.documentElement;
  new ResizeObserver(() => parent.postMessage({ height: root.offsetHeight }, "*")).observe(root);
  const chart = document.getElementById("plotly-chart");
  if (!chart) return;
  // The library takes a while to start, so it waits until the chart is in view.
  const watcher = new IntersectionObserver((seen) => {
    if (!seen.some((entry) => entry.isIntersecting)) return;
    watcher.disconnect();
    parent.postMessage({ wantsPlotly: true }, "*");
  });
  watcher.observe(chart);
  addEventListener("message", ({ source, data }) => {
    if (source !== parent) return;
    if (!data.library) {
      chart.textContent =
        "This chart needs plotly, which is no longer in the session's environment.";
      return;
    }
    const figure = JSON.parse(data.figure);
    const types = Array.from(figure.data ?? [], (trace) => String(trace?.type));
    if (
      types.some((type) => /geo|map(box)?$|choropleth/.test(type) && !/^(heat|tree)/.test(type))
    ) {
      chart.style.cssText = "padding: 8px 14px";
      chart.textContent =
        "This map cannot be drawn here: plotly would download its outlines or tiles, and this " +
        "page loads nothing. Save it with write_html() and open that file.";
      return;
    }
    new Function(data.library)();
    const config = { responsive: true, displaylogo: false, modeBarButtonsToRemove: ["toImage"] };
    Reflect.get(window, "Plotly").newPlot(chart, { ...figure, config });
  });
});
