// Chooses the page for the address, and keeps it drawn.

import { forgetStates } from "./actions.js";
import { draw } from "./dom.js";
import { redraw, watch } from "./feeds.js";
import { account } from "./pages/account.js";
import { alerts } from "./pages/alerts.js";
import { application } from "./pages/application.js";
import { applications, upload } from "./pages/applications.js";
import { archive } from "./pages/archive.js";
import { job } from "./pages/job.js";
import { jobs } from "./pages/jobs.js";
import { network } from "./pages/network.js";
import { node } from "./pages/node.js";
import { nodes } from "./pages/nodes.js";
import { overview } from "./pages/overview.js";
import { queue } from "./pages/queue.js";
import { search } from "./pages/search.js";
import { signInPage } from "./pages/sign-in.js";
import { user, users } from "./pages/users.js";
import { volunteers } from "./pages/volunteers.js";
import { empty, loaded } from "./parts/states.js";
import { route } from "./route.js";
import { isSignedIn, me } from "./session.js";
import { shell } from "./shell.js";

const FOR_ACCOUNTS = ["applications", "upload", "users", "account", "volunteers", "sign-in"];

function page({ path: [section, id, tab], query }) {
  if (!me()) return ["Loading", loaded({})];
  if (!me().role || (FOR_ACCOUNTS.includes(section) && !isSignedIn())) return ["Sign in", signInPage()];
  switch (section) {
    case undefined:
    case "sign-in":
      return ["Overview", overview()];
    case "jobs":
      return id ? [`Job ${id}`, job(id, tab, query)] : ["Jobs", jobs(query)];
    case "queue":
      return ["Queue", queue(query)];
    case "archive":
      return ["Archive", archive(query)];
    case "applications":
      return id ? [id, application(id, query)] : ["Applications", applications(query)];
    case "upload":
      return ["Upload", upload(query)];
    case "users":
      return id ? [id, user(id)] : ["Users", users(query)];
    case "volunteers":
      return ["Volunteers", volunteers(query)];
    case "account":
      return ["Your account", account()];
    case "nodes":
      return id ? [`Node ${id}`, node(id, query)] : ["Nodes", nodes(query)];
    case "network":
      return ["Network", network(query)];
    case "alerts":
      return ["Alerts", alerts(query)];
    case "search":
      return ["Search", search(query)];
    default:
      return ["Not found", empty("There is no such page", "The links above lead to all that there is.")];
  }
}

let shown = route().path.join("/");
addEventListener("hashchange", () => {
  const path = route().path.join("/");
  if (path !== shown) {
    scrollTo(0, 0);
    forgetStates();
  }
  shown = path;
  redraw();
});

watch(() => {
  const here = route();
  const [title, content] = page(here);
  document.title = `${title} · RiDE`;
  draw(document.getElementById("app"), shell(here, content));
});
