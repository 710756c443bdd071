// Elements, and numbers as text. A string that is given as a child is always text, never markup.

export function el(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// `style` is an object, since a Content-Security-Policy may forbid the attribute. `onclick` and the like are functions.
function furnish(element, attributes, children) {
  const isGiven = (value) => value !== null && value !== undefined && value !== false;
  for (const [name, value] of Object.entries(attributes ?? {}).filter(([, value]) => isGiven(value))) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity).filter(isGiven)) element.append(child);
  return element;
}

export function seriesColour(index) {
  return `var(--series-${index % 10})`;
}

function short(number) {
  return String(Math.abs(number) >= 100 ? Math.round(number) : Number(number.toPrecision(3)));
}

export function seconds(value) {
  if (value === 0) return "0";
  if (value < 1e-3) return `${short(value * 1e6)} µs`;
  if (value < 1) return `${short(value * 1e3)} ms`;
  if (value < 120) return `${short(value)} s`;
  const whole = Math.round(value);
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  return `${Math.floor(whole / 3600)}h ${Math.floor((whole % 3600) / 60)}m`;
}

export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return value === 0 ? "0" : `${short(value / 1024 ** power)} ${units[power]}`;
}

export function count(value) {
  return Math.abs(value) < 100 ? short(value) : Math.round(value).toLocaleString("en-US");
}

export function percent(share) {
  return `${Math.round(share * 100)}%`;
}
