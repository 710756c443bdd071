// Who is signed in, and which controls are worth showing to them. The node judges what they then ask for.

import { forgetStates, send } from "./actions.js";
import { dropFeeds, feed, isRefused } from "./feeds.js";
import { hasOnlyLink, keepSession, sessionToken } from "./token.js";

const VIEWER = { role: "viewer" };

let [token, hasLapsed] = [sessionToken(), false];

// Another tab may have signed in or out.
addEventListener("storage", () => token !== sessionToken() && switchTo(sessionToken()));

/** Its `role` is `null` if nobody is signed in. It is absent until the node has said. */
export function me() {
  const { data, error } = feed("session", {}, { every: 15e3, stamp: isRefused() });
  if (token && data && !data.user) {
    switchTo(null);
    hasLapsed = true;
    return undefined;
  }
  return data ?? (error || hasOnlyLink() ? VIEWER : undefined);
}

export const isSignedIn = () => me()?.user != null;
export const isAdministrator = () => me()?.role === "administrator";
export const seesAll = () => isAdministrator() || me()?.role === "viewer";
export const sessionHasLapsed = () => hasLapsed;

/** Whether this is an administrator, or the moderator of that organisation. */
export function oversees(organisation) {
  return isAdministrator() || (me()?.role === "moderator" && me().organisation === organisation);
}

export function manages({ owner, organisation }) {
  return isSignedIn() && (owner === me().user || oversees(organisation));
}

export async function signIn(user, password) {
  switchTo((await send("POST", "session", { user, password })).token);
}

/** The browser forgets the token even if the node cannot be told. */
export async function signOut() {
  try {
    await send("DELETE", "session");
  } finally {
    switchTo(null);
  }
}

function switchTo(next) {
  [token, hasLapsed] = [next, false];
  keepSession(next);
  dropFeeds();
  forgetStates();
}
