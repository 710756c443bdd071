//! A net as PNML and as DOT. Its only texts are identifiers, which need no escapes in either.

use super::{END, Net, START};

impl Net {
    /// A place/transition net of ISO/IEC 15909-2. Silent transitions are marked as process-mining tools expect.
    pub fn pnml(&self) -> String {
        let text = |tag: &str, text: &dyn std::fmt::Display| format!("<{tag}><text>{text}</text></{tag}>");
        let mut lines = Vec::new();
        for (place, name) in self.places.iter().enumerate() {
            let name = if name.is_empty() { String::new() } else { text("name", name) };
            let marking = if place == START { text("initialMarking", &1) } else { String::new() };
            lines.push(format!(r#"<place id="p{place}">{name}{marking}</place>"#));
        }
        for (id, transition) in self.transitions.iter().enumerate() {
            let silent = || r#"<toolspecific tool="ProM" version="6.4" activity="$invisible$"/>"#.to_owned();
            let inside = transition.label.as_ref().map_or_else(silent, |label| text("name", &label.family));
            lines.push(format!(r#"<transition id="t{id}">{inside}</transition>"#));
        }
        for (id, (source, target, weight)) in self.arcs().enumerate() {
            let weight = if weight == 1 { String::new() } else { text("inscription", &weight) };
            lines.push(format!(r#"<arc id="a{id}" source="{source}" target="{target}">{weight}</arc>"#));
        }
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<pnml xmlns="http://www.pnml.org/version-2009/grammar/pnml">
  <net id="model" type="http://www.pnml.org/version-2009/grammar/ptnet">
    <page id="page">
      {}
    </page>
  </net>
</pnml>
"#,
            lines.join("\n      ")
        )
    }

    pub fn dot(&self) -> String {
        let mut lines = vec!["rankdir=LR".to_owned(), "node [fontname=sans fontsize=11]".to_owned()];
        for (place, name) in self.places.iter().enumerate() {
            let shape = if place == END { "doublecircle" } else { "circle" };
            let token = if place == START { "●" } else { "" };
            lines.push(format!(
                r#"p{place} [shape={shape} width=0.3 fixedsize=true label="{token}" xlabel="{name}"]"#
            ));
        }
        for (id, transition) in self.transitions.iter().enumerate() {
            lines.push(match &transition.label {
                Some(label) if label.stages.is_empty() => {
                    format!(r#"t{id} [shape=box label="{}"]"#, label.family)
                }
                Some(label) => {
                    format!(r#"t{id} [shape=box label="{}\n({})"]"#, label.family, label.stages.join(" > "))
                }
                None => format!(
                    r#"t{id} [shape=box style=filled fillcolor=black width=0.08 height=0.35 label=""]"#
                ),
            });
        }
        lines.extend(self.arcs().map(|(source, target, weight)| match weight {
            1 => format!("{source} -> {target}"),
            _ => format!("{source} -> {target} [label={weight}]"),
        }));
        format!("digraph model {{\n  {}\n}}\n", lines.join("\n  "))
    }

    fn arcs(&self) -> impl Iterator<Item = (String, String, u64)> {
        self.transitions.iter().enumerate().flat_map(|(id, transition)| {
            let inputs = transition
                .inputs
                .iter()
                .map(move |&(place, weight)| (format!("p{place}"), format!("t{id}"), weight));
            inputs.chain(
                transition
                    .outputs
                    .iter()
                    .map(move |&(place, weight)| (format!("t{id}"), format!("p{place}"), weight)),
            )
        })
    }
}
