// Keeps a page live by fetching it again, and says so when that fails.

import { element, morph, pause } from "./dom.js";

const TIMEOUT = 25_000;
/** An answer that takes longer than this, beyond what the last one took, marks the page as stale. */
const PATIENCE = 4000;
const RETRY_PAUSE = 2000;
/** The pause is at least this many times as long as the last answer took, to spare a large cluster. */
const PAUSE_FACTOR = 4;

const main = document.querySelector("main");
let shownAt = new Date();
let latestRequest = 0;

/** Fetches a page. The browser parses it, and runs nothing in it. The status is 0 if there is no answer. */
function load(address) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", address);
    request.responseType = "document";
    request.timeout = TIMEOUT;
    request.onloadend = () => {
      const content = request.response?.querySelector("main");
      resolve({ status: request.status, content, title: request.response?.title });
    };
    request.send();
  });
}

function reasonIn(answer) {
  return answer.content?.querySelector("#notice")?.textContent ?? "fleetd does not answer";
}

function hasFailed(answer) {
  return !answer.content || answer.status >= 500;
}

/** With no reason, the page is live. */
function showStaleness(reason) {
  const banner = document.getElementById("stale");
  banner.hidden = !reason;
  banner.textContent = reason ? `This is how things stood at ${shownAt.toLocaleTimeString()}: ${reason}. Trying again.` : "";
  document.body.classList.toggle("is-stale", Boolean(reason));
  const indicator = document.getElementById("live");
  const word = reason ? "Out of date" : "Live";
  if (indicator.textContent !== word) indicator.textContent = word;
}

/** Fetches the page now, and says whether that has worked. */
export async function refresh() {
  const request = ++latestRequest;
  const answer = await load(location.href);
  // The viewer may have typed on meanwhile.
  if (request !== latestRequest) return true;
  if (answer.status === 401) {
    location.reload();
    return false;
  }
  if (hasFailed(answer)) {
    showStaleness(reasonIn(answer));
    return false;
  }
  morph(main, answer.content);
  main.dataset.refresh = answer.content.dataset.refresh;
  document.title = answer.title;
  shownAt = new Date();
  showStaleness(null);
  main.dispatchEvent(new Event("refreshed"));
  return true;
}

export async function keepLive() {
  showStaleness(null);
  let took = 0;
  let hasWorked = true;
  for (;;) {
    await pause(hasWorked ? Math.max(Number(main.dataset.refresh), took * PAUSE_FACTOR) : RETRY_PAUSE);
    const began = performance.now();
    const slow = setTimeout(() => hasWorked && showStaleness("fleetd is slow to answer"), PATIENCE + took);
    hasWorked = await refresh();
    clearTimeout(slow);
    took = hasWorked ? Math.min(performance.now() - began, PATIENCE) : 0;
  }
}

/** Fills an element with another page's content, at that page's own pace. */
export async function include(target) {
  while (target.isConnected) {
    const answer = await load(target.dataset.include);
    if (hasFailed(answer) || answer.status !== 200) {
      target.replaceChildren(element("p", { className: "banner warn" }, `The control plane is not checked: ${reasonIn(answer)}`));
      await pause(RETRY_PAUSE);
    } else {
      const refreshPause = Number(answer.content.dataset.refresh);
      morph(target, answer.content);
      await pause(refreshPause);
    }
  }
}
