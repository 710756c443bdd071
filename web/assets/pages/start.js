// The form that starts an application.

import { send } from "../actions.js";
import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { filesField, withFiles } from "../parts/files.js";
import { checkField, choiceField, field, form } from "../parts/forms.js";
import { card } from "../parts/layout.js";
import { notes } from "../parts/states.js";
import { go, link } from "../route.js";

const PARAM = "param ";
const CHECKING = [
  ["", "none"],
  ["all", "with every result checked"],
  ["spot-check", "with spot checks"],
];

export function start(application, { version, params, inputs }) {
  const queues = feed("queues").data?.queues.filter((queue) => queue.may_submit) ?? [];
  const submit = async (values, onProgress) => {
    const changed = params.filter((param) => values[PARAM + param.name] !== param.default);
    const sets = changed.map(({ name }) => ["set", `${name}=${values[PARAM + name]}`]);
    const others = Object.entries(values).filter(([name]) => !name.startsWith(PARAM));
    const body = withFiles("start", [...sets, ...others]);
    const { job } = await send("POST", `applications/${application.name}@${version}/jobs`, body, onProgress);
    go(link(`jobs/${job}/results`));
  };
  const part = (title) => h("h3.whole", { key: title }, title);
  return card(
    `Run version ${version}`,
    null,
    notes([application.public && "it is public, so every account will see this job and its results"]),
    form(
      { key: `start ${version}`, label: "Start", submit },
      params.length > 0 && part("Params"),
      params.map((param) => field(param.name, PARAM + param.name, { value: param.default })),
      part("Files"),
      filesField("start", inputs),
      part("Options"),
      queues.length > 0 &&
        choiceField(
          "Queue",
          "queue",
          queues.map(({ name }) => [name]),
          queues.find((queue) => queue.default)?.name,
        ),
      field("Priority", "priority", { type: "number", placeholder: "0" }),
      choiceField("Volunteers", "volunteers", CHECKING),
      field("Mail at its start and end", "mail", { type: "email", autocomplete: "email" }),
      field("Webhook", "webhook", { type: "url", placeholder: "https://" }),
      checkField("Reuse the results of my earlier jobs", "resume"),
      checkField("End at the first failure", "fail_fast"),
    ),
  );
}
