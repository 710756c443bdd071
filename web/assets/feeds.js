// Answers of the API, kept fresh for as long as a page asks for them each time that it is drawn.

import { withQuery } from "./route.js";
import { fetchWithToken } from "./token.js";

/** An answer that takes longer is worth a word. */
const SLOW_MS = 5000;
const RETRY_MS = 2000;

const feeds = new Map();
let used = new Set();
let changed = () => {};

/**
 * Gives `{ data, error }`, which are both absent at first.
 * It asks again after `every` milliseconds `until` an answer is final, and whenever `stamp` changes.
 * A slow answer lengthens the pause, unless the feed `isSteady`.
 * With a `slot`, the last answer stays until that to another query has come.
 */
export function feed(path, query = {}, { every = 0, until, stamp, slot, isSteady } = {}) {
  const url = withQuery(`api/${path}`, query);
  const key = slot ?? url;
  if (!feeds.has(key)) feeds.set(key, {});
  const state = feeds.get(key);
  const isDue = state.url !== url || state.stamp !== stamp || (every && !state.every);
  Object.assign(state, { url, stamp, every, until, isSteady, isStale: state.isStale || state.url !== url });
  used.add(key);
  if (isDue) load(state);
  return state;
}

/** Draws by `render` now and after every change, and drops the feeds that it no longer asks for. Returns the redraw. */
export function watch(render) {
  let isPending = false;
  const run = () => {
    [isPending, used] = [false, new Set()];
    render();
    for (const [key, state] of feeds) {
      if (used.has(key)) continue;
      stop(state);
      feeds.delete(key);
    }
  };
  changed = () => {
    if (!isPending) queueMicrotask(run);
    isPending = true;
  };
  document.addEventListener("visibilitychange", () => {
    if (!document.hidden) [...feeds.values()].filter((state) => state.isAsleep).forEach(load);
  });
  changed();
}

/** An element that `make` draws from a feed's answer. It is not replaced under the pointer, or while text in it is selected. */
export function drawnFrom(state, name, make) {
  const last = (state.drawn ??= new Map()).get(name);
  const selection = getSelection();
  const isInUse =
    last?.element.matches(":hover, :focus-within") ||
    (last && !selection.isCollapsed && selection.containsNode(last.element, true));
  if (last?.data !== state.data && !isInUse) state.drawn.set(name, { data: state.data, element: make(state.data) });
  return state.drawn.get(name).element;
}

export function redraw() {
  changed();
}

/** Asks anew for all that is shown. */
export function refresh() {
  feeds.forEach(load);
  changed();
}

/** What one user was shown is not for the next. */
export function dropFeeds() {
  feeds.forEach(stop);
  feeds.clear();
  changed();
}

export function isRefused() {
  return [...feeds].some(([key, state]) => state.status === 401 && key !== "api/session");
}

export function isSlow() {
  return [...feeds.values()].some((state) => state.isSlow);
}

function stop(state) {
  clearTimeout(state.timer);
  state.abort?.abort();
}

async function load(state) {
  stop(state);
  const { signal } = (state.abort = new AbortController());
  const began = performance.now();
  state.isAsleep = false;
  state.timer = setTimeout(() => ((state.isSlow = true), changed()), SLOW_MS);
  const answer = await ask(state.url, signal);
  if (signal.aborted) return;
  clearTimeout(state.timer);
  // While the network is in trouble, what was last known is better than nothing.
  const isPassing = answer.error && (answer.status === 0 || answer.status === 401 || answer.status > 500);
  const data = answer.data ?? (isPassing && !state.isStale ? state.data : undefined);
  Object.assign(state, { data, error: answer.error, status: answer.status, isSlow: false, isStale: false });
  if (!answer.error) state.at = Date.now();
  if (isPassing || (state.every && !(data && state.until?.(data)))) {
    // A node that is slow to answer is asked less often.
    const relief = state.isSteady ? 0 : Math.min(3 * (performance.now() - began), SLOW_MS);
    const pause = Math.max(state.every || RETRY_MS, relief);
    state.timer = setTimeout(() => (document.hidden ? (state.isAsleep = true) : load(state)), pause);
  }
  changed();
}

async function ask(url, signal) {
  try {
    const response = await fetchWithToken(url, { signal });
    const body = await response.json();
    return response.ok ? { status: 200, data: body } : { status: response.status, error: body.error };
  } catch {
    return { status: 0, error: "the node does not answer" };
  }
}
