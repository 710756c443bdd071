// One application: the form that starts it, its versions, and what its developers may change.

import { download, send } from "../actions.js";
import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { bytes, moment } from "../format.js";
import { button, buttons, checkField, field, form, textField } from "../parts/forms.js";
import { card, heading, table } from "../parts/layout.js";
import { loaded } from "../parts/states.js";
import { amended, go, link } from "../route.js";
import { PUBLIC, marks } from "./applications.js";
import { start } from "./start.js";

const SWAYS = ["use", "change", "purge", "oversee"];

const may = (application, sway) => SWAYS.indexOf(application.may) >= SWAYS.indexOf(sway);

export function application(name, query) {
  return loaded(feed(`applications/${name}`, {}, { every: 5000 }), (application) => {
    const wanted = query.version ?? application.latest;
    const chosen = application.versions.find(({ version, deleted }) => version === wanted && !deleted);
    const people = [...new Set([application.uploader, ...application.developers])].filter(Boolean);
    return [
      heading(
        application.name,
        marks(application),
        people.length > 0 && h("span.muted", `by ${people.join(", ")}`),
        h("a.end", { href: link("archive", { match: `${application.name}@` }) }, "its past jobs"),
        disposal(application, application.name, application.deleted),
      ),
      application.description && h("p.prose", application.description),
      chosen && !application.deleted && start(application, chosen),
      versions(application),
      may(application, "change") && settings(application),
    ];
  });
}

/** `what` is the application's name, with or without a version. */
function disposal(application, what, isDeleted) {
  const path = `applications/${what}`;
  const purge = async () => {
    await send("POST", `${path}/purge`);
    if (what === application.name) go(link("applications"));
  };
  if (!may(application, "change")) return null;
  if (!isDeleted) return button("Delete", () => send("DELETE", path), { of: what });
  return [
    button("Restore", () => send("POST", `${path}/restore`), { of: what }),
    may(application, "purge") && button("Purge", purge, { of: what, question: "Really purge, for good" }),
  ];
}

function versions(application) {
  const isLive = (version) => !version.deleted && !application.deleted;
  const actions = (version) => {
    const of = `${application.name}@${version.version}`;
    const verify = () => send("PATCH", `applications/${of}`, { verified: !version.verified });
    return buttons(
      isLive(version) && button("Download", () => download(`applications/${of}/package`), { of }),
      may(application, "oversee") && button(version.verified ? "Unverify" : "Verify", verify, { of }),
      !application.deleted && disposal(application, of, version.deleted),
    );
  };
  const name = ({ version }) => h("a", { href: amended({ version }) }, version);
  return card(
    "Versions",
    may(application, "change") &&
      !application.deleted &&
      h("a.button.end", { href: link("upload", { name: application.name }) }, "Upload a version"),
    table(
      [
        ["Version", (version) => (isLive(version) ? name(version) : version.version), "id"],
        ["", marks, "wide"],
        ["Uploaded", (version) => moment(version.uploaded_at * 1000), "minor"],
        ["By", (version) => version.uploader ?? "–", "minor"],
        ["Size", (version) => bytes(version.size), "number minor"],
        ["", actions],
      ],
      application.versions.toReversed(),
      ({ version }) => version,
    ),
  );
}

function settings(application) {
  const submit = ({ description, developers, public: isPublic }) =>
    send("PATCH", `applications/${application.name}`, {
      description,
      developers: developers.split(/[\s,]+/).filter(Boolean),
      public: Boolean(isPublic),
    });
  return card(
    "Settings",
    null,
    form(
      { key: "settings", label: "Save", submit, done: () => "Saved." },
      textField("Description", "description", application.description),
      field("Developers", "developers", { value: application.developers.join(", ") }, "Accounts that may change it"),
      checkField(PUBLIC, "public", application.public),
    ),
  );
}
