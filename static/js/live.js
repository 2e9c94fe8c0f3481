// Keeps the page up to date. The server answers 204 for as long as its pulse is the one that we last saw.

import { morph } from "./morph.js";

const POLL_MS = 1500;
const page = document.getElementById("page");
let pulse = "none";
let shownQuery = location.search;
let latest;

export async function refresh({ unlessUnchanged = false } = {}) {
  if (!page) return;
  latest?.abort();
  const request = (latest = new AbortController());
  const headers = { "HX-Request": "true", "Allclose-Pulse": unlessUnchanged ? pulse : "none" };
  try {
    const response = await fetch(location.href, { headers, signal: request.signal });
    if (response.status === 200) show(await response.text());
    pulse = response.headers.get("Allclose-Pulse") ?? "none";
    document.documentElement.toggleAttribute("data-offline", !response.ok);
  } catch (error) {
    if (!(error instanceof TypeError || request.signal.aborted)) throw error;
    if (!request.signal.aborted) document.documentElement.toggleAttribute("data-offline", true);
  } finally {
    if (latest === request) latest = null;
  }
}

export function visit(url, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  shownQuery = location.search;
  return refresh();
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement;
  morph(page, fresh.getElementById("page"));
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = fresh.title;
  htmx.process(page);
  document.dispatchEvent(new Event("refreshed"));
}

async function poll() {
  const start = performance.now();
  if (!document.hidden && !latest) await refresh({ unlessUnchanged: true }).catch(reportError);
  setTimeout(poll, Math.max(POLL_MS, 5 * (performance.now() - start))); // a slow server is asked less often
}

if (page?.hasAttribute("data-live")) setTimeout(poll, POLL_MS);

// A whole load, since fields keep what was typed into them through a refresh.
addEventListener("popstate", () => location.search !== shownQuery && location.reload());
