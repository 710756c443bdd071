// The form that starts an application.

import { send } from "../actions.js";
import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { filesField, withFiles } from "../parts/files.js";
import { checkField, choiceField, field, form, textField } from "../parts/forms.js";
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
    const typed = (name) => values[PARAM + name].replaceAll("\r\n", "\n");
    const changed = params.filter((param) => typed(param.name) !== param.default);
    const sets = changed.map(({ name }) => ["set", `${name}=${typed(name)}`]);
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
      params.map(({ name, default: value }) =>
        value.includes("\n") ? textField(name, PARAM + name, value) : field(name, PARAM + name, { value }),
      ),
      part("Files"),
      filesField("start", inputs, withParams),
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

/** An input's path by the form's params. One that is empty gets a value, since the program would not look there. */
function withParams(input, file, form) {
  return input.replace(/\$\{([^}]*)\}/g, (whole, name) => {
    const field = form.elements[PARAM + name];
    return field ? (field.value ||= whole === input ? file.name : name.toLowerCase()) : whole;
  });
}
