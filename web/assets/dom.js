// Pages are descriptions, which `draw` makes true with the least change. So an update keeps the scroll position, the
// selection and the focus. A string only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

class Tag {
  constructor(spec, props, children) {
    Object.assign(this, { spec, props, children });
  }
}

/** `h("a.chip", { href }, "text")`. The props may be left out. A `key` among them tells siblings apart. */
export function h(spec, ...rest) {
  const props = rest[0]?.constructor === Object ? rest.shift() : {};
  return new Tag(spec, props, rest);
}

/** Children are tags, texts, elements that are drawn elsewhere, and lists of those. `false` and `null` are nothing. */
export function draw(parent, ...children) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), (node) => identity(drawn.get(node)));
  const nodes = children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) =>
      child instanceof Node ? child : update(spare.get(identity(child))?.pop() ?? create(parent, child), child),
    );
  const kept = new Set(nodes);
  [...parent.childNodes].filter((node) => !kept.has(node)).forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function identity(child) {
  if (child instanceof Tag) return `${child.spec} ${child.props.key ?? ""}`;
  return child === undefined ? "foreign" : "text";
}

function create(parent, child) {
  if (!(child instanceof Tag)) return document.createTextNode("");
  const name = child.spec.split(".")[0];
  return name === "svg" || parent.namespaceURI === SVG
    ? document.createElementNS(SVG, name)
    : document.createElement(name);
}

function update(node, child) {
  const last = drawn.get(node);
  if (last === child) return node;
  drawn.set(node, child);
  if (!(child instanceof Tag)) {
    const text = String(child);
    // A log that grows keeps what is selected in it.
    if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
    else node.data = text;
    return node;
  }
  const classes = [...child.spec.split(".").slice(1), child.props.class].filter(Boolean).join(" ");
  if (classes !== (node.getAttribute("class") ?? "")) node.setAttribute("class", classes);
  const follows = child.props.follows && node.scrollHeight - node.scrollTop - node.clientHeight < 8;
  draw(node, child.children);
  if (follows) queueMicrotask(() => (node.scrollTop = node.scrollHeight));
  for (const name of new Set([...Object.keys(last?.props ?? {}), ...Object.keys(child.props)])) {
    if (child.props[name] !== last?.props[name]) set(node, name, child.props[name]);
  }
  return node;
}

function set(node, name, value) {
  if (name === "key" || name === "class" || name === "follows") return;
  if (name === "style") Object.assign(node.style, value);
  // To set a field to what it holds would move its cursor.
  else if (name === "value" && node.localName === "input" && node.value === value) return;
  else if (name === "value" || name.startsWith("on")) node[name] = value ?? null;
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
