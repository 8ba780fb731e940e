// Starts whatever the page has: its form to sign in, or its live parts and its keys.

import { debounced } from "./dom.js";
import { showUsage } from "./plots.js";
import { include, keepLive, refresh } from "./refresh.js";
import { showEvents, showLogs } from "./streams.js";

const PANELS = { logs: showLogs, events: showEvents, usage: showUsage, include };
const MAX_CREDENTIAL_BYTES = 32 * 1024;

const main = document.querySelector("main");
const started = new WeakSet();

/** A refresh may bring new panels, as when a page that had failed recovers. */
function startPanels() {
  for (const [kind, start] of Object.entries(PANELS)) {
    for (const panel of main.querySelectorAll(`[data-${kind}]`)) {
      if (!started.has(panel)) start(panel);
      started.add(panel);
    }
  }
}

/** A link has its secret after the `#`, so that no log or link preview gets it. */
function prepareSignIn(form) {
  const submit = (proof) => {
    form.elements.proof.value = proof;
    form.submit();
  };
  const useLink = () => {
    const secret = location.hash.slice(1);
    history.replaceState(null, "", location.pathname + location.search);
    if (secret) submit(secret);
  };
  document.getElementById("credential-file")?.addEventListener("change", async ({ target }) => {
    const [file] = target.files;
    if (file) submit(await file.slice(0, MAX_CREDENTIAL_BYTES).text());
  });
  addEventListener("hashchange", useLink);
  useLink();
}

function searchAsTyped() {
  const search = debounced(refresh);
  main.addEventListener("input", ({ target }) => {
    if (!target.form?.hasAttribute("data-filter")) return;
    history.replaceState(null, "", `${location.pathname}?${new URLSearchParams(new FormData(target.form))}`);
    search();
  });
}

function listenForKeys() {
  document.getElementById("skip").addEventListener("click", () => main.focus());
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    (document.getElementById("search") ?? document.getElementById("find")).focus();
  });
}

/** The notice of an action is not shown again if the page is reloaded or shared. */
function forgetAction() {
  if (document.getElementById("done")) history.replaceState(null, "", location.pathname);
}

const signIn = document.getElementById("sign-in");
if (signIn) {
  prepareSignIn(signIn);
} else {
  forgetAction();
  listenForKeys();
  searchAsTyped();
  startPanels();
  main.addEventListener("refreshed", startPanels);
  if (main.dataset.refresh) keepLive();
}
