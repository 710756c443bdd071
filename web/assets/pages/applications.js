// The applications that one may run, and the form that uploads one.

import { send } from "../actions.js";
import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { clip } from "../format.js";
import { filesField, withFiles } from "../parts/files.js";
import { checkField, field, form, textField } from "../parts/forms.js";
import { badge, card, choices, filter, heading, offsetOf, pager, table } from "../parts/layout.js";
import { empty, loaded } from "../parts/states.js";
import { go, link } from "../route.js";

const LIMIT = 50;
const SHELVES = [
  ["", "current"],
  ["true", "deleted"],
];
export const PUBLIC = "Public: every account may run it, and sees all its jobs with their results";

export function applications(query) {
  const page = { offset: offsetOf(query), limit: LIMIT };
  const answer = feed(
    "applications",
    { ...page, match: query.match, deleted: query.deleted },
    { every: 5000, slot: "applications" },
  );
  const columns = [
    ["Name", ({ name }) => h("a", { href: link(`applications/${name}`) }, name), "id"],
    ["Latest", (application) => [application.latest ?? "–", " ", marks(application)]],
    ["Description", (application) => clip(application.description, 140), "wide"],
    ["Uploader", (application) => application.uploader ?? "–", "minor"],
  ];
  const none =
    query.match || query.deleted
      ? empty("No application matches")
      : empty("No applications yet", "Upload one, and others can run it on their own files.");
  return [
    heading(
      "Applications",
      filter("match", query.match, "Name, description or uploader"),
      choices("deleted", query.deleted, SHELVES),
      h("a.button.primary", { href: link("upload") }, "Upload an application"),
    ),
    card(
      "",
      null,
      loaded(answer, ({ applications, total }) => [
        total ? table(columns, applications, ({ name }) => name) : none,
        pager({ ...page, shown: applications.length, total }),
      ]),
    ),
  ];
}

/** With a `name` in the query, it is for a new version. */
export function upload({ name }) {
  const submit = async (values, onProgress) => {
    const fields = { name, ...values };
    await send("POST", "applications", withFiles("upload", Object.entries(fields)), onProgress);
    go(link(`applications/${fields.name}`));
  };
  return [
    heading(name ? `A new version of ${name}` : "Upload an application"),
    card(
      "",
      null,
      form(
        { key: "upload", label: "Upload", submit },
        !name && field("Name", "name", { required: true, maxlength: 64 }),
        field("Version", "version", { required: true, maxlength: 64, placeholder: "1.0" }),
        field("Program", "program", { placeholder: "main.ride" }, "Needed only if there are several"),
        !name && [textField("Description", "description"), checkField(PUBLIC, "public")],
        h("p.muted.whole", "A program with its code files, a folder, or one zip, tar or tar.gz archive."),
        filesField("upload"),
      ),
    ),
  ];
}

export function marks({ verified, public: isPublic, deleted }) {
  return [
    verified && badge("done", "verified"),
    isPublic && badge("open", "public"),
    deleted && badge("failed", "deleted"),
  ];
}
