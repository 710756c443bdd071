// The token is kept in the browser's storage, which unlike a cookie no other port of this host gets to see.

const KEY = `token ${location.pathname}`;

const given = new URLSearchParams(location.search).get("token");
if (given) localStorage.setItem(KEY, given);
// It need not stay on the screen or in a bookmark.
if (location.search) history.replaceState(null, "", location.pathname + location.hash);

export function fetchWithToken(url, options) {
  const token = localStorage.getItem(KEY);
  return fetch(url, { ...options, headers: token ? { Authorization: `Bearer ${encodeURIComponent(token)}` } : {} });
}
