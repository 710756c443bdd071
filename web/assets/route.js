// What is shown follows from the address alone, so every view can be linked to: #/jobs/7/closures?state=failed

export function route() {
  const url = new URL(`route:/${location.hash.replace(/^#?\/*/, "")}`);
  return { path: url.pathname.split("/").filter(Boolean), query: Object.fromEntries(url.searchParams) };
}

export function withQuery(path, query) {
  const text = new URLSearchParams(
    Object.entries(query).filter(([, value]) => value != null && value !== ""),
  ).toString();
  return text ? `${path}?${text}` : path;
}

export function link(path, query = {}) {
  return withQuery(`#/${path}`, query);
}

/** The present page, with some of its query changed. */
export function amended(changes) {
  const { path, query } = route();
  return link(path.join("/"), { ...query, ...changes });
}

export function go(href) {
  location.hash = href;
}
