// Draws each [data-chart] with uPlot, in the stylesheet's colours.
"use strict";

const drawn = new Map();

function drawChart(box) {
  const { times, series, unit, bars, days } = JSON.parse(box.dataset.chart);
  const color = (token) => () => getComputedStyle(box).getPropertyValue("--" + token);
  const number = (value) => value.toLocaleString(undefined, { maximumSignificantDigits: 3, notation: "compact" }) + unit;
  const axis = { stroke: color("muted"), font: "12px system-ui", ticks: { show: false } };
  const half = (times[1] - times[0]) / 2;
  const size = () => ({ width: box.clientWidth - 16, height: 170 });
  const plot = new uPlot(
    {
      ...size(),
      ...(days && { tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "UTC") }),
      cursor: { y: false, drag: { x: false } },
      scales: { x: { range: (_, first, last) => [first - half, last + half] }, y: { range: (_, __, most) => [0, Math.max(most, 1) * 1.1] } },
      axes: [
        { ...axis, grid: { show: false } },
        { ...axis, size: 56, grid: { stroke: color("line"), width: 1 }, values: (_, ticks) => ticks.map((tick) => (bars && !days && tick % 1 ? "" : number(tick))) },
      ],
      series: [
        days ? { label: "Day", value: "{MMM} {D}" } : {},
        ...series.map(({ label, color: token }) => ({
          label,
          stroke: color(token),
          value: (_, value) => (value == null ? "–" : bars ? value.toLocaleString() : number(value)),
          ...(bars ? { fill: color(token), width: 0, paths: uPlot.paths.bars({ size: [0.7, 24] }), points: { show: false } } : { width: 2, points: { show: true, size: 5, fill: color(token) } }),
        })),
      ],
    },
    [times, ...series.map(({ values }) => values)],
    box,
  );
  const resizing = new ResizeObserver(() => plot.setSize(size()));
  resizing.observe(box);
  drawn.set(box, { plot, resizing, data: box.dataset.chart });
}

// A chart is drawn again when the page has brought it other figures.
function drawCharts() {
  for (const [box, { plot, resizing, data }] of drawn) {
    if (box.isConnected && box.dataset.chart === data) continue;
    plot.destroy();
    resizing.disconnect();
    drawn.delete(box);
  }
  for (const box of document.querySelectorAll("[data-chart]")) if (!drawn.has(box)) drawChart(box);
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawn.forEach(({ plot }) => plot.redraw()));
document.addEventListener("live:updated", drawCharts);
drawCharts();
