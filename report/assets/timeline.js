// What each slot of each node did. All spans of one look are one path, so tens of thousands stay quick.
import { onWidth, ticks, tooltip } from "./chart.js";
import { bytes, el, seconds, svg } from "./format.js";

const [GUTTER, AXIS, NODE_GAP] = [124, 22, 8];

// One row for each slot, and one for a node's closures that need none.
function arrange(report) {
  const nodes = new Map(report.nodes.map((node) => [node.id, { node, slots: node.slots, extra: 0, spans: [] }]));
  for (const span of report.timeline) {
    const own = nodes.get(span.node);
    own.spans.push(span);
    if (span.slot === null) own.extra = 1;
    else own.slots = Math.max(own.slots, span.slot + span.cores);
  }
  const shown = [...nodes.values()].filter((own) => own.slots + own.extra > 0);
  const rows = shown.reduce((sum, own) => sum + own.slots + own.extra, 0);
  const row = Math.min(Math.max(Math.floor(560 / rows), 1), 24);
  let y = AXIS;
  for (const own of shown) {
    [own.top, own.bottom] = [y, y + (own.slots + own.extra) * row];
    y = own.bottom + Math.min(row, NODE_GAP);
  }
  return { nodes: shown, row, height: y };
}

function describe(span, rule) {
  const optional = [
    ["waited", span.wait, seconds],
    ["transfer", span.transfer, seconds],
    ["CPU", span.cpu, seconds],
    ["peak memory", span.peak_memory, bytes],
    ["read", span.read, bytes],
    ["written", span.written, bytes],
  ];
  return [
    ["rule", rule?.title ?? ""],
    ["state", span.state + (span.try > 1 ? `, try ${span.try}` : "")],
    ["start", seconds(span.start)],
    ["length", seconds(span.seconds)],
    ...optional.filter(([, value]) => value).map(([label, value, format]) => [label, format(value)]),
  ];
}

// `colourOf` takes a rule's number. `link`, if given, takes a closure's name.
export function timeline(report, colourOf, link) {
  const { nodes, row, height } = arrange(report);
  const rules = new Map(report.rules.map((rule) => [rule.rule, rule]));
  const picture = svg("svg", { height, role: "img", "aria-label": "The closures of each slot over time" });
  const chart = el("div", { class: "chart report-timeline" }, picture);
  const tip = tooltip(chart);
  const whole = [0, report.seconds || 1];
  let [[from, to], width, grabbed] = [whole, 0, null];

  const across = (time) => GUTTER + ((Math.min(Math.max(time, from), to) - from) / (to - from)) * (width - GUTTER);
  const offset = (event) => event.clientX - picture.getBoundingClientRect().left;
  const timeAt = (x) => from + (Math.min(Math.max(x - GUTTER, 0), width - GUTTER) / (width - GUTTER)) * (to - from);
  const margin = row > 5 ? 1 : 0;
  const frame = (own, span) => {
    const [x, end] = [across(span.start), across(span.start + span.seconds)];
    const y = own.top + (span.slot ?? own.slots) * row + margin;
    return { x, y, wide: Math.max(end - x - (end - x > 4 ? 1 : 0), 1.5), high: span.cores * row - 2 * margin };
  };
  const isShown = (span) => span.start <= to && span.start + span.seconds >= from;
  const selection = svg("rect", { class: "report-selection", y: AXIS, height: height - AXIS });

  function draw() {
    const [paths, texts, beds] = [new Map(), [], []];
    const add = (look, { x, y, wide, high }) => {
      if (!paths.has(look)) paths.set(look, new Set());
      paths.get(look).add(`M${x.toFixed(1)},${y}h${wide.toFixed(1)}v${high}h-${wide.toFixed(1)}z`);
    };
    for (const own of nodes) {
      const [x, high] = [across(own.node.from), own.bottom - own.top];
      beds.push(svg("rect", { class: "report-bed", x, y: own.top, width: across(own.node.to) - x, height: high, rx: 3 }));
      if (high >= 12) texts.push(svg("text", { class: "report-node", x: 0, y: own.top + 12 }, own.node.id));
      const below = own.node.is_lost ? "lost" : own.node.host.slice(0, 18);
      if (high >= 28) texts.push(svg("text", { x: 0, y: own.top + 26 }, below));
      for (const span of own.spans.filter(isShown)) {
        const box = frame(own, span);
        const fetching = span.count === 1 && span.transfer > 0 ? across(span.start + span.transfer) - box.x : 0;
        const kind = span.count > 1 && span.state === "done" ? "merged" : span.state;
        add(`${kind}|${["done", "merged", "running"].includes(kind) ? colourOf(span.rule) : ""}`, box);
        if (fetching >= 1) add("transfer|", { ...box, wide: Math.min(fetching, box.wide) });
        if (span.is_critical) add("critical|", { ...box, y: box.y + box.high - Math.min(3, row), high: Math.min(3, row) });
        if (span.count === 1 && row >= 16 && box.wide - fetching > span.title.length * 6.8 + 10) {
          texts.push(svg("text", { class: "report-label", x: box.x + fetching + 5, y: box.y + row / 2 + 2 }, span.title));
        }
      }
    }
    const axis = ticks(from, to, (width - GUTTER) / 90).flatMap((time) => [
      svg("line", { class: "chart-grid", x1: across(time), x2: across(time), y1: AXIS - 4, y2: height }),
      svg("text", { x: across(time), y: 12, "text-anchor": "middle" }, to > 20 * (to - from) ? `${time} s` : seconds(time)),
    ]);
    const layer = (look) => ["transfer|", "critical|"].indexOf(look);
    const spans = [...paths].sort(([a], [b]) => layer(a) - layer(b)).map(([look, boxes]) => {
      const [kind, fill] = look.split("|");
      return svg("path", { class: `report-span-${kind}`, d: [...boxes].join(""), style: { fill } });
    });
    selection.setAttribute("width", 0);
    picture.replaceChildren(...beds, ...axis, ...spans, ...texts, selection);
  }

  function spanAt(event) {
    const [x, y] = [offset(event), event.clientY - picture.getBoundingClientRect().top];
    const own = nodes.find((own) => own.top <= y && y < own.bottom);
    return own?.spans.findLast((span) => {
      const box = frame(own, span);
      return isShown(span) && box.x - 1 <= x && x <= box.x + box.wide + 1 && box.y - margin <= y && y < box.y + box.high + margin;
    });
  }

  picture.onpointerdown = (event) => {
    grabbed = offset(event);
    picture.setPointerCapture(event.pointerId);
  };
  picture.onpointermove = (event) => {
    const span = grabbed === null && spanAt(event);
    if (span) tip.show(event, span.title, describe(span, rules.get(span.rule)));
    else tip.hide();
    if (grabbed === null) return;
    selection.setAttribute("x", Math.min(grabbed, offset(event)));
    selection.setAttribute("width", Math.abs(grabbed - offset(event)));
  };
  picture.onpointerup = (event) => {
    if (grabbed === null) return;
    const [first, last] = [grabbed, offset(event)].sort((a, b) => a - b);
    grabbed = null;
    if (last - first <= 4) {
      const name = spanAt(event)?.name;
      if (name && link) location.assign(link(name));
    } else {
      if (timeAt(last) - timeAt(first) > 1e-6) [from, to] = [timeAt(first), timeAt(last)];
      draw();
    }
  };
  picture.ondblclick = () => {
    [from, to] = whole;
    draw();
  };
  picture.onpointerleave = tip.hide;
  onWidth(chart, (given) => {
    width = given;
    draw();
  });
  return chart;
}
