// Changes that a user asks for, and how each is going. What has come of them is forgotten with the page.

import { redraw, refresh } from "./feeds.js";
import { withQuery } from "./route.js";
import { credentials, fetchWithToken } from "./token.js";

let states = new Map();

/** What a page remembers under a key, such as an action's `{ isBusy, progress, error, result }`. */
export function stateOf(key) {
  if (!states.has(key)) states.set(key, {});
  return states.get(key);
}

export function forgetStates() {
  states = new Map();
}

/** Runs `work`, unless it is under way, and then asks anew for all that is shown. Gives whether it has succeeded. */
export async function act(key, work) {
  const state = stateOf(key);
  if (state.isBusy) return false;
  Object.assign(state, { isBusy: true, progress: undefined, error: undefined, result: undefined });
  redraw();
  try {
    state.result = (await work((progress) => ((state.progress = progress), redraw()))) ?? true;
  } catch (error) {
    state.error = error.message;
  }
  state.isBusy = false;
  refresh();
  return state.error == null;
}

/** The body is a `FormData`, or else goes as JSON. Unlike `fetch`, this tells how far an upload has come. */
export function send(method, path, body, onProgress) {
  const [request, isForm] = [new XMLHttpRequest(), body instanceof FormData];
  request.open(method, `api/${path}`);
  request.responseType = "json";
  const headers = { ...credentials(), ...(body && !isForm && { "Content-Type": "application/json" }) };
  Object.entries(headers).forEach(([name, value]) => request.setRequestHeader(name, value));
  if (onProgress) request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
  return new Promise((resolve, reject) => {
    const fail = (cause) => reject(new Error(cause));
    request.onload = () =>
      request.status === 200 ? resolve(request.response) : fail(request.response?.error ?? request.statusText);
    request.onerror = () =>
      fail(
        isForm ? "the upload broke off; it may be too large, or a file may have changed" : "the node does not answer",
      );
    request.send(isForm ? body : JSON.stringify(body));
  });
}

/** The browser streams it to its disk by itself, from a link with a pass. */
export async function download(path, query = {}) {
  // A browser would not show why it is refused. A GET that succeeds could count as the saves' collection.
  const url = withQuery(`api/${path}`, query);
  const refusal = !(await fetchWithToken(url, { method: "HEAD" })).ok && (await fetchWithToken(url));
  if (refusal && !refusal.ok) throw new Error((await refusal.json()).error);
  const { pass } = await send("POST", "passes", { path: `/api/${path}` });
  const href = withQuery(`api/${path}`, { ...query, pass });
  Object.assign(document.createElement("a"), { href, download: "" }).click();
}
