// The pieces that pages are laid out with.

import { h } from "../dom.js";
import { number } from "../format.js";
import { amended, go } from "../route.js";

export function heading(title, ...aside) {
  return h("div.heading", h("h1", title), aside);
}

export function card(title, aside, ...content) {
  return h("section.card", { key: title }, (title || aside) && h("header", h("h2", title), aside), content);
}

/** Each is a label, a value, and a line below them. */
export function tiles(...all) {
  const tile = ([label, value, below, level]) =>
    h("div.tile", { class: level }, h("span", label), h("b", value), h("small", below));
  return h("div.tiles", all.filter(Boolean).map(tile));
}

export function facts(...pairs) {
  const shown = pairs.filter(([, value]) => value != null && value !== false && value.length !== 0);
  return h(
    "dl.facts",
    shown.map(([label, value]) => [h("dt", label), h("dd", value)]),
  );
}

/** A column is a title, what a row has there, and a class. A click on a row follows its first link. */
export function table(columns, rows, key) {
  const shown = columns.filter(Boolean);
  const open = (event) => {
    if (!event.target.closest("a, button") && getSelection().isCollapsed)
      event.currentTarget.querySelector("a")?.click();
  };
  const line = (row) =>
    h(
      "tr",
      { key: key?.(row), onclick: open },
      shown.map(([, cell, style]) => h("td", { class: style }, cell(row))),
    );
  return h(
    "div.scroll",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          shown.map(([title, , style]) => h("th", { class: style, scope: "col" }, title)),
        ),
      ),
      h("tbody", rows.map(line)),
    ),
  );
}

export function offsetOf(query) {
  return Math.max(0, Number.parseInt(query.offset) || 0);
}

/** `total` is absent if only `more` is known. */
export function pager({ offset, limit, shown, total, more = offset + shown < total }) {
  if (!offset && !more) return null;
  const step = (label, to, isOpen) =>
    h(
      "a.button",
      { key: label, href: amended({ offset: (isOpen ? to : offset) || null }), "aria-disabled": !isOpen && "true" },
      label,
    );
  const range = shown ? `${number(offset + 1)}–${number(offset + shown)}` : "None";
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span", total == null ? range : `${range} of ${number(total)}`),
    step("First", 0, offset > 0),
    step("Previous", Math.max(0, offset - limit), offset > 0),
    step("Next", offset + shown, more),
    total != null && step("Last", Math.floor((total - 1) / limit) * limit, more),
  );
}

/** Links that set one part of the query. Each choice is a value and its label. */
export function choices(name, chosen, all) {
  return h(
    "nav.choices",
    { "aria-label": name },
    all.map(([value, label]) =>
      h(
        "a",
        {
          key: value,
          href: amended({ [name]: value, offset: null }),
          "aria-current": (chosen ?? "") === value && "true",
        },
        label,
      ),
    ),
  );
}

export function menu(name, chosen, all) {
  const onchange = (event) => go(amended({ [name]: event.target.value, offset: null }));
  const isKnown = all.some(([value]) => String(value) === chosen);
  return h(
    "select",
    { "aria-label": name, onchange, value: isKnown ? chosen : "" },
    all.map(([value, label]) => h("option", { value: String(value) }, label)),
  );
}

export function filter(name, text, placeholder) {
  const onchange = (event) => go(amended({ [name]: event.target.value.trim(), offset: null }));
  return h("input.end", {
    type: "search",
    placeholder,
    "aria-label": `Filter: ${placeholder}`,
    value: text ?? "",
    onchange,
    spellcheck: "false",
  });
}

export function badge(state, label = state) {
  return h("span.badge", { class: `is-${state}` }, label);
}
