// The files that a form is to upload, each under a path that the user may change.

import { stateOf } from "../actions.js";
import { h } from "../dom.js";
import { redraw } from "../feeds.js";
import { bytes, count, sum } from "../format.js";

const SHOWN_MAX = 20;
/** Only the name of a param has a capital letter. */
const VARIABLE = /\$\{[^}\p{Lu}]*\}/u;

const chosen = (key) => (stateOf(`${key} files`).files ??= []);

/**
 * `inputs` are the paths that a program reads, such as `${TEXTS}/${f}.txt`. Each gets a button that puts files there.
 * `fill` gives one without its params.
 */
export function filesField(key, inputs = [], fill) {
  const files = chosen(key);
  const add = (place) => (event) => {
    const added = new Map([...event.target.files].map((file) => [place(file, event.target.form), file]));
    const others = files.filter(({ path }) => !added.has(path));
    stateOf(`${key} files`).files = [...others, ...[...added].map(([path, file]) => ({ path, file }))];
    event.target.value = "";
    redraw();
  };
  const picker = (label, place, props, name = label) =>
    h(
      "label.button.picker",
      { key: name },
      label,
      h("input", { type: "file", "aria-label": name, onchange: add(place), ...props }),
    );
  const forInput = (input) => {
    const isPattern = VARIABLE.test(input);
    const place = (file, form) => (isPattern ? folderOf(fill(input, file, form)) + file.name : fill(input, file, form));
    return h(
      "div.toolbar",
      { key: input },
      picker(isPattern ? "Choose files" : "Choose a file", place, { multiple: isPattern }, `Choose ${input}`),
      h("code", input),
    );
  };
  const guess = (file, form) => {
    const input = inputs.find((input) => fits(folderOf(input) + file.name, input));
    return (input ? folderOf(fill(input, file, form)) : "") + file.name;
  };
  return h(
    "div.field.whole.files",
    inputs.map(forInput),
    h(
      "div.toolbar",
      picker("Add files", guess, { multiple: true }),
      picker("Add a folder", (file) => file.webkitRelativePath, { webkitdirectory: true }),
      files.length > 0 && [
        h("span.end", `${count(files.length, "file")}, ${bytes(sum(files.map(({ file }) => file.size)))}`),
        h("button.button", { type: "button", onclick: () => (files.splice(0), redraw()) }, "Remove all"),
      ],
    ),
    files.slice(0, SHOWN_MAX).map((entry, at) =>
      h(
        "div.upload",
        h("input.file", {
          "aria-label": `Path of ${entry.file.name}`,
          value: entry.path,
          required: true,
          spellcheck: "false",
          oninput: (event) => ((entry.path = event.target.value), redraw()),
        }),
        h("span.muted", bytes(entry.file.size)),
        h("button.button", { type: "button", onclick: () => (files.splice(at, 1), redraw()) }, "Remove"),
      ),
    ),
    files.length > SHOWN_MAX && h("span.muted", `and ${files.length - SHOWN_MAX} more`),
  );
}

/** The body of a request, from pairs of a name and a text, and the files of that field. */
export function withFiles(key, fields) {
  const body = new FormData();
  fields.forEach(([name, text]) => body.append(name, text));
  chosen(key).forEach(({ path, file }) => body.append("file", file, path));
  return body;
}

/** As far as it is known before any variable. */
function folderOf(input) {
  return input.split(VARIABLE)[0].replace(/[^/]*$/, "");
}

function fits(path, input) {
  const [first, ...rest] = input.split(VARIABLE);
  return rest.length ? path.startsWith(first) && path.endsWith(rest.at(-1)) : path === input;
}
