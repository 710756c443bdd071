// What surrounds every page: the links, the search field, the theme, and the word on whether the node answers.

import { h } from "./dom.js";
import { feed, isSlow } from "./feeds.js";
import { moment, sentence } from "./format.js";
import { button, failure } from "./parts/forms.js";
import { go, link } from "./route.js";
import { isAdministrator, isSignedIn, me, oversees, seesAll, signOut } from "./session.js";

/** Each with who is shown it, unless that is everybody. */
const SECTIONS = [
  ["", "Overview"],
  ["jobs", "Jobs"],
  ["queue", "Queue"],
  ["applications", "Applications", isSignedIn],
  ["archive", "Archive", isSignedIn],
  ["nodes", "Nodes"],
  ["network", "Network"],
  ["alerts", "Alerts", seesAll],
  ["users", "Users", () => oversees(me().organisation)],
  ["volunteers", "Volunteers", isAdministrator],
];
const sections = () => (me()?.role ? SECTIONS.filter(([, , isShown]) => !isShown || isShown()) : []);
const root = document.documentElement;

root.style.colorScheme = localStorage.getItem("theme") ?? "";

addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.activeElement?.blur();
  if (event.target.matches("input, select, textarea") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    document.getElementById("query")?.select();
  }
  const section = sections()[Number(event.key) - 1];
  if (section) go(link(section[0]));
});

export function here() {
  return feed("here", {}, { every: 2000 });
}

export function shell({ path, query }, content) {
  const isIn = Boolean(me()?.role);
  const [level, word, warning] = isIn ? health(here()) : [];
  return [
    h(
      "header.top",
      h("a.brand", { href: link("") }, h("img", { src: "assets/icon.svg", alt: "" }), "RiDE"),
      h(
        "nav",
        { "aria-label": "Sections" },
        sections().map(([section, name], n) =>
          h(
            "a",
            {
              href: link(section),
              title: n < 9 && `Key: ${n + 1}`,
              "aria-current": (path[0] ?? "") === section && "page",
            },
            name,
          ),
        ),
      ),
      isIn &&
        h(
          "form.query",
          { role: "search", onsubmit: find },
          h("input", {
            id: "query",
            type: "search",
            placeholder: "Search names and labels",
            "aria-label": "Search",
            value: query.q ?? "",
            autocomplete: "off",
            spellcheck: "false",
          }),
          h("kbd", "/"),
        ),
      isIn &&
        h(
          "span.pulse",
          { class: level, title: here().data && `Served by node ${here().data.node}, RiDE ${here().data.version}` },
          word,
        ),
      identity(),
      h("button.theme", {
        onclick: switchTheme,
        "aria-label": "Switch between light and dark",
        title: "Light or dark",
      }),
    ),
    failure() || (warning && h("div.banner", { class: level, role: "alert" }, warning)),
    h("main", { key: path.slice(0, 2).join("/"), class: level === "bad" && "outdated" }, content),
  ];
}

function identity() {
  if (isSignedIn())
    return h(
      "div.identity",
      h("a", { href: link("account"), title: "Your account" }, me().user),
      button("Sign out", signOut),
    );
  return me()?.role && me().has_accounts && h("a.button", { href: link("sign-in") }, "Sign in");
}

function health({ data, error, status, at, isSlow: isSilent }) {
  const since = at ? ` This is what it said at ${moment(at)}.` : "";
  if (status === 401) return ["bad", "Refused", error];
  if (status === 503) return ["bad", "No majority", sentence(error)];
  if (status === 429) return ["warn", "Busy", sentence(error)];
  if (error || isSilent) return ["bad", "Offline", `The node does not answer.${since} The page keeps trying.`];
  if (data?.stall) return ["bad", "No majority", sentence(data.stall)];
  if (isSlow()) return ["warn", "Slow", "The node waits for other nodes to answer. One that stays silent is dropped."];
  return data ? ["good", "Live"] : ["", "Connecting"];
}

function find(event) {
  event.preventDefault();
  go(link("search", { q: document.getElementById("query").value.trim() }));
}

/** A choice that is the system's own is not remembered, so that the page follows the system again. */
function switchTheme() {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.style.colorScheme = root.style.colorScheme === other ? "" : other;
  localStorage.setItem("theme", root.style.colorScheme);
}
