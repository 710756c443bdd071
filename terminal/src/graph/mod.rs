//! `graph`: a program's rules in Graphviz's DOT language.

mod drawing;
mod edges;
mod spelling;

use std::fmt::Write;

use ride_closure::{Code, Plan};

pub use self::drawing::Drawing;
use self::drawing::{Figure, Kind};
use self::edges::{Edge, Origin};
use crate::args::Source;
use crate::error::Result;
use crate::output;
use crate::program::{Openness, Program};
use crate::text::harmless;

const LINE_CHARS_MAX: usize = 40;

const STYLE: &str = r##"  graph [fontname="Helvetica", fontsize=10, nodesep=0.35, ranksep=0.4, pad=0.2];
  node [fontname="Helvetica", fontsize=12, shape=box, style="rounded,filled", color="#5b7fa6", fillcolor="#e8f0fa", margin="0.15,0.08"];
  edge [fontname="Helvetica", fontsize=10, color="#555555", fontcolor="#333333", arrowsize=0.8];
"##;
const LOAD: &str = r##"shape=folder, style=filled, color="#5a9367", fillcolor="#e6f4e9""##;
const SAVE: &str = r##"shape=note, style=filled, color="#b8893b", fillcolor="#fdf3df""##;
const SYSTEM: &str = r##"color="#8c8c8c", fillcolor="#f2f2f2""##;
const CONDITION: &str = r##"penwidth=2, color="#8a6bb1", fillcolor="#ece3f7""##;
const OFF: &str = r##"style="rounded,dotted", color="#8c8c8c", fontcolor="#8c8c8c""##;
const OUTSIDE: &str = r##"shape=ellipse, style=dashed, color="#8c8c8c""##;
const LOOP: &str =
    r##"labeljust=l, style="rounded,filled", color="#b9a5d3", fillcolor="#faf7fd", fontcolor="#6b4c93""##;

pub fn graph(source: &Source, openness: Openness) -> Result<()> {
    output::print(dot(&Program::sketch(source, openness)?.compiled.plan))
}

fn dot(plan: &Plan) -> String {
    let mut dot = format!("digraph rules {{\n{STYLE}");
    let Drawing { rules, outside, edges, .. } = Drawing::of(plan, usize::MAX);
    let (mut figures, mut loop_ends) = (rules.iter().peekable(), Vec::new());
    for (id, rule) in plan.rules.iter().enumerate() {
        let indent = "  ".repeat(loop_ends.len() + 1);
        if let Code::Loop { end } = rule.code {
            let _ = writeln!(dot, "{indent}subgraph cluster_{id} {{");
            let _ = writeln!(dot, "{indent}  graph [label=\"loop at line {}\", {LOOP}];", rule.line);
            loop_ends.push(end);
        } else if let Some(figure) = figures.next_if(|figure| figure.id == id) {
            let _ = writeln!(dot, "{indent}r{id} [{}];", node(figure));
        }
        while loop_ends.pop_if(|end| *end == id + 1).is_some() {
            let _ = writeln!(dot, "{}}}", "  ".repeat(loop_ends.len() + 1));
        }
    }
    for (id, name) in outside.iter().enumerate() {
        let _ = writeln!(dot, "  o{id} [label=<{}>, {OUTSIDE}];", escape(name));
    }
    for edge in &edges {
        let from = match edge.from {
            Origin::Rule(id) => format!("r{id}"),
            Origin::Outside(id) => format!("o{id}"),
        };
        let _ = writeln!(dot, "  {from} -> r{}{};", edge.to, attributes(edge));
    }
    dot + "}\n"
}

/// Its results in bold, then its code, then its `for`.
fn node(figure: &Figure) -> String {
    let mut label = format!("<b>{}</b>", escape(&figure.heading));
    for (face, line) in [("Courier", &figure.code), ("Helvetica", &figure.clauses)] {
        if !line.trim().is_empty() {
            let _ = write!(
                label,
                r##"<br/><font face="{face}" point-size="10" color="#555555">{}</font>"##,
                escape(line)
            );
        }
    }
    let style = match figure.kind {
        Kind::Off => OFF,
        Kind::Condition => CONDITION,
        Kind::Load => LOAD,
        Kind::Save => SAVE,
        Kind::Scatter => "shape=box3d, style=filled",
        Kind::System => SYSTEM,
        Kind::Code => "",
    };
    format!(
        "label=<{label}>, tooltip=\"line {}\"{}{style}",
        figure.line,
        if style.is_empty() { "" } else { ", " }
    )
}

fn attributes(edge: &Edge) -> String {
    let lines = edge.names.iter().map(String::as_str).chain(edge.is_carried.then_some("next round"));
    let label = Vec::from_iter(lines.map(|line| format!(" {} ", escape(line)))).join("<br/>");
    let label = format!("label=<{label}>");
    let attributes = [
        (edge.is_carried || !edge.names.is_empty(), label.as_str()),
        (edge.is_gather, "penwidth=2.5"),
        (edge.is_optional, "style=dashed"),
        (edge.is_gate, "style=dotted, arrowhead=empty"),
        (edge.is_carried, r##"color="#8a6bb1", fontcolor="#6b4c93""##),
    ];
    match Vec::from_iter(attributes.into_iter().filter_map(|(holds, attribute)| holds.then_some(attribute))) {
        chosen if chosen.is_empty() => String::new(),
        chosen => format!(" [{}]", chosen.join(", ")),
    }
}

/// The start of a text, on one line, for a label in Graphviz's HTML. That may not be empty.
fn escape(text: &str) -> String {
    let mut chars = text.split_whitespace().flat_map(|word| [" ", word]).skip(1).flat_map(str::chars);
    let mut line = String::from_iter(chars.by_ref().take(LINE_CHARS_MAX));
    line.extend(chars.next().map(|_| '…').or(line.is_empty().then_some('…')));
    let mut escaped = String::new();
    for c in harmless(&line).chars() {
        match c {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            // Graphviz would put the node's id in place of `\N`.
            '\\' => escaped += r"\\",
            '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            c => escaped.push(c),
        }
    }
    escaped
}
