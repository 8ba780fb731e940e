// Fills the panels of logs and events from their streams, and resumes those after a break.

import { debounced, element, pause } from "./dom.js";

const MOST_LINES = 2000;
const MOST_EVENTS = 500;
const RETRY_PAUSE = 2000;

/**
 * Calls `show` with the items of each message, until `signal` aborts or the panel is removed.
 * A hidden tab lets go of its stream, as a browser has only a few connections for each site.
 */
async function follow(panel, address, show, signal) {
  const note = panel.querySelector(".note");
  let position = 0;
  while (panel.isConnected && !signal?.aborted) {
    address.searchParams.set("after", position);
    const source = new EventSource(address);
    const listeners = new AbortController();
    await new Promise((end) => {
      let isFirst = true;
      source.onmessage = ({ data }) => {
        const message = JSON.parse(data);
        if (message.error || !panel.isConnected) {
          note.textContent = message.error;
          return end();
        }
        if (isFirst || message.notes.length > 0) note.textContent = message.notes.join("; ");
        isFirst = false;
        position = Math.max(position, message.position);
        show(message.items);
      };
      source.onerror = () => {
        note.textContent = "The connection is lost. Trying again.";
        end();
      };
      document.addEventListener("visibilitychange", end, { signal: listeners.signal });
      signal?.addEventListener("abort", end, { signal: listeners.signal });
    });
    source.close();
    listeners.abort();
    await pause(document.hidden ? 0 : RETRY_PAUSE);
  }
}

function timeOf(milliseconds) {
  const date = new Date(milliseconds);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? {} : { month: "short", day: "numeric" };
  const text = date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false });
  return element("time", { title: date.toISOString() }, text);
}

function logLine({ time, unit, host, text, isWarning }) {
  const source = element("span", { className: "source" }, `${unit} ${host}`);
  return element("div", { className: isWarning ? "warning" : "" }, timeOf(time), source, element("span", {}, text));
}

export function showLogs(panel) {
  const log = panel.querySelector(".log");
  const search = panel.querySelector("input");
  let current;
  const show = (items) => {
    // Someone who has scrolled back is reading, and must not be moved.
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
    log.append(...items.slice(-MOST_LINES).map(logLine));
    while (log.childElementCount > MOST_LINES) log.firstChild.remove();
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  };
  const start = () => {
    current?.abort();
    current = new AbortController();
    log.replaceChildren();
    const address = new URL(panel.dataset.logs, document.baseURI);
    address.searchParams.set("grep", search.value);
    follow(panel, address, show, current.signal);
  };
  search.addEventListener("input", debounced(start));
  start();
}

function eventLine({ time, actor, links, text }) {
  const subjects = links.flatMap((link) => [element("a", { href: link.href }, link.text), " "]);
  const who = element("span", { className: "source" }, actor);
  return element("li", {}, timeOf(time), who, element("span", {}, ...subjects, text));
}

export function showEvents(panel) {
  const list = panel.querySelector("ol");
  follow(panel, new URL(panel.dataset.events, document.baseURI), (items) => {
    list.prepend(...items.map(eventLine).reverse());
    while (list.childElementCount > MOST_EVENTS) list.lastChild.remove();
  });
}
