// Tokens are kept in the browser's storage, which unlike a cookie no other port of this host gets to see, and which no
// other site can make the browser send. One comes with the node's link, and one from signing in.

const [LINK, SESSION] = ["token", "session"].map((kind) => `${kind} ${location.pathname}`);

const given = new URLSearchParams(location.search).get("token");
// An account's token in a link would sign this browser in to the account of whoever made the link.
if (given && !/^ride\d+-/.test(given)) localStorage.setItem(LINK, given);
// It need not stay on the screen or in a bookmark.
if (location.search) history.replaceState(null, "", location.pathname + location.hash);

export const sessionToken = () => localStorage.getItem(SESSION);
export const hasOnlyLink = () => !sessionToken() && localStorage.getItem(LINK) != null;

export function keepSession(token) {
  if (token) localStorage.setItem(SESSION, token);
  else localStorage.removeItem(SESSION);
}

export function credentials() {
  const token = sessionToken() ?? localStorage.getItem(LINK);
  return token ? { Authorization: `Bearer ${encodeURIComponent(token)}` } : {};
}

export function fetchWithToken(url, options) {
  return fetch(url, { ...options, headers: credentials() });
}
