// Chooses the page for the address, and keeps it drawn.

import { draw } from "./dom.js";
import { redraw, watch } from "./feeds.js";
import { alerts } from "./pages/alerts.js";
import { job } from "./pages/job.js";
import { jobs } from "./pages/jobs.js";
import { network } from "./pages/network.js";
import { node } from "./pages/node.js";
import { nodes } from "./pages/nodes.js";
import { overview } from "./pages/overview.js";
import { search } from "./pages/search.js";
import { empty } from "./parts/states.js";
import { route } from "./route.js";
import { shell } from "./shell.js";

function page({ path: [section, id, tab], query }) {
  switch (section) {
    case undefined:
      return ["Overview", overview()];
    case "jobs":
      return id ? [`Job ${id}`, job(id, tab, query)] : ["Jobs", jobs(query)];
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
  if (path !== shown) scrollTo(0, 0);
  shown = path;
  redraw();
});

watch(() => {
  const here = route();
  const [title, content] = page(here);
  document.title = `${title} · RiDE`;
  draw(document.getElementById("app"), shell(here, content));
});
