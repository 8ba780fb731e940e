// Plots usage. The cluster stores none, so a plot has only what this page has sampled.

import { pause } from "./dom.js";

const WIDTH = 300;
const HEIGHT = 70;
/** The plot begins this wide in time, and widens up to the longest span. */
const SHORTEST_SPAN = 20_000;
const LONGEST_SPAN = 10 * 60_000;
/** No line is drawn across a longer gap, as when the tab was hidden. */
const LONGEST_GAP = 10_000;
const PAUSE = 500;
const TIMEOUT = 25_000;

export async function showUsage(panel) {
  const note = panel.querySelector(".note");
  const plots = [...panel.querySelectorAll("[data-plot]")].map((figure) => ({ figure, points: [] }));
  while (panel.isConnected) {
    const sample = await fetchSample(panel.dataset.usage);
    note.textContent = sample.note;
    for (const plot of plots) add(plot, sample[plot.figure.dataset.plot] ?? {});
    await pause(sample.cpu ? PAUSE : 4 * PAUSE);
  }
}

async function fetchSample(address) {
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT) });
    return await response.json();
  } catch {
    return { note: "Nothing can be measured now. Trying again." };
  }
}

function add(plot, { value, text, limit, limitText }) {
  const now = Date.now();
  plot.points = plot.points.filter((point) => now - point.time < LONGEST_SPAN);
  if (typeof value === "number") plot.points.push({ time: now, value, text });

  const { figure, points } = plot;
  const peak = points.reduce((most, point) => (point.value > most.value ? point : most), points[0]);
  figure.querySelector("strong").textContent = text ?? "–";
  figure.querySelector(".muted").textContent = [limitText, peak && `peak ${peak.text}`].filter(Boolean).join(", ");

  const span = Math.max(SHORTEST_SPAN, now - (points[0]?.time ?? now));
  const top = 1.15 * Math.max(peak?.value ?? 0, limit ?? 0, 10);
  const x = (time) => (WIDTH * (1 - (now - time) / span)).toFixed(1);
  const y = (amount) => (HEIGHT - 1 - ((HEIGHT - 1) * amount) / top).toFixed(1);
  const line = (run) => run.map((point) => `${x(point.time)} ${y(point.value)}`).join("L");
  const area = (run) => `M${x(run[0].time)} ${HEIGHT}L${line(run)}V${HEIGHT}Z`;
  const runs = unbrokenRuns(points);
  figure.querySelector(".line").setAttribute("d", runs.map((run) => `M${line(run)}`).join(""));
  figure.querySelector(".area").setAttribute("d", runs.map(area).join(""));
  figure.querySelector(".limit").setAttribute("d", limit ? `M0 ${y(limit)}H${WIDTH}` : "");
}

function unbrokenRuns(points) {
  const runs = [];
  for (const [index, point] of points.entries()) {
    if (index === 0 || point.time - points[index - 1].time > LONGEST_GAP) runs.push([]);
    runs.at(-1).push(point);
  }
  return runs;
}
