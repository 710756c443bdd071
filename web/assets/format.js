// Numbers and times as people read them.

import * as shared from "./shared/format.js";

const brief = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });
const ifKnown = (show) => (value) => (value == null ? "–" : show(value));

export const number = ifKnown(shared.count);
export const short = ifKnown((value) => brief.format(value));
export const percent = ifKnown(shared.percent);
export const bytes = ifKnown(shared.bytes);
export const rate = ifKnown((value) => (value ? `${shared.bytes(value)}/s` : "0"));
export const duration = ifKnown(shared.seconds);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
export const sum = (values) => values.reduce((a, b) => a + b, 0);

/** The time of day, and the date unless it is today's. */
export function moment(when) {
  const date = new Date(when);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, {
    dateStyle: isToday ? undefined : "medium",
    timeStyle: "medium",
    hourCycle: "h23",
  });
}

export function clip(text, length) {
  const chars = [...text.trim().replace(/\s+/g, " ")];
  return chars.length > length ? `${chars.slice(0, length - 1).join("")}…` : chars.join("");
}
