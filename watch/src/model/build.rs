//! From the tree of a model to its net.

use ride_closure::Plan;
use ride_closure::reading::{Problem, Report, Source};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{END, Label, Net, Place, START, Transition};
use crate::experiment::syntax::{Statement, Tree, Word};
use crate::experiment::{Event, Origin, count};

/// A stage counts each time that it is used.
const PARTS_MAX: usize = 100_000;
/// Parts inside each other, through stages too. The builder recurses this deep.
const DEPTH_MAX: usize = 256;

struct Builder<'a> {
    events: &'a [Event],
    trees: FxHashMap<&'a str, &'a Tree>,
    plan: &'a Plan,
    source: &'a Source,
    net: Net,
    stages: Vec<String>,
    used: FxHashSet<String>,
    rounds: Option<(Place, u64)>,
    parts: usize,
    depth: usize,
}

/// Nothing if there is no model, or an error.
pub fn compile(
    statements: &[Statement],
    events: &[Event],
    plan: &Plan,
    source: &Source,
    report: &mut Report,
) -> Option<Net> {
    let (mut trees, mut model, mut first_stage) = (FxHashMap::default(), None, None);
    for statement in statements {
        match statement {
            Statement::Stage(Word { text, span }, tree) => {
                first_stage.get_or_insert(*span);
                if events.iter().any(|event| event.family == *text)
                    || trees.insert(text.as_str(), tree).is_some()
                {
                    report.error(Problem::new(
                        *span,
                        format!("an event or another stage is called `{text}` too"),
                    ));
                }
            }
            Statement::Model(span, tree) => {
                if let Some((first, _)) = model.replace((*span, tree)) {
                    report.error(
                        Problem::new(*span, "a file has only one model").related(first, "the other one"),
                    );
                }
            }
            Statement::Event(..) => {}
        }
    }
    if let (None, Some(stage)) = (model, first_stage) {
        report.error(
            Problem::new(stage, "this file has stages, but no model")
                .help("add one, as in `model = Setup Solve;`"),
        );
    }
    let net = Net { places: vec!["start", "end"], transitions: Vec::new() };
    let mut builder = Builder {
        events,
        trees,
        plan,
        source,
        net,
        stages: Vec::new(),
        used: <_>::default(),
        rounds: None,
        parts: 0,
        depth: 0,
    };
    report.take(builder.part(model?.1, START, END))?;
    let net = std::mem::replace(&mut builder.net, Net { places: Vec::new(), transitions: Vec::new() });
    // Those that the model does not use are built only for their errors.
    for statement in statements {
        if let Statement::Stage(name, _) = statement
            && !builder.used.contains(&name.text)
        {
            report.take(builder.leaf(name, START, END))?;
        }
    }
    Some(net)
}

impl Builder<'_> {
    /// No arc that it adds leads into `from` or out of `to`, so that parts can share those.
    fn part(&mut self, tree: &Tree, from: Place, to: Place) -> Result<(), Problem> {
        (self.parts, self.depth) = (self.parts + 1, self.depth + 1);
        if self.parts > PARTS_MAX || self.depth > DEPTH_MAX {
            let message = format!(
                "with its stages written out, the model has more than {PARTS_MAX} parts, or is more than {DEPTH_MAX} deep"
            );
            return Err(Problem::new(None, message));
        }
        match tree {
            Tree::Leaf(word) => self.leaf(word, from, to)?,
            Tree::Sequence(parts) => {
                let mut at = from;
                for (n, part) in parts.iter().enumerate() {
                    let next = if n + 1 == parts.len() { to } else { self.place("") };
                    self.part(part, std::mem::replace(&mut at, next), next)?;
                }
            }
            Tree::Variants(variants) => {
                variants.iter().try_for_each(|variant| self.part(variant, from, to))?
            }
            Tree::Optional(body) => {
                self.part(body, from, to)?;
                self.step(from, to);
            }
            Tree::OneOrMore(body) | Tree::Star(body, None) => {
                let (before, after) = (self.place(""), self.place(""));
                self.step(from, before);
                self.part(body, before, after)?;
                self.step(after, before);
                self.step(if matches!(tree, Tree::Star(..)) { before } else { after }, to);
            }
            Tree::Star(body, Some(word)) => self.counted(body, count(self.plan, word)?, from, to)?,
        }
        self.depth -= 1;
        Ok(())
    }

    fn counted(&mut self, body: &Tree, count: u64, from: Place, to: Place) -> Result<(), Problem> {
        let [between, before, after, left, done] =
            ["", "", "", "rounds left", "rounds done"].map(|name| self.place(name));
        self.silent(&[(from, 1)], &[(between, 1), (left, count)]);
        self.silent(&[(between, 1), (left, 1)], &[(before, 1)]);
        let outer = self.rounds.replace((done, count));
        self.part(body, before, after)?;
        self.rounds = outer;
        self.silent(&[(after, 1)], &[(between, 1), (done, 1)]);
        self.silent(&[(between, 1), (done, count)], &[(to, 1)]);
        Ok(())
    }

    fn leaf(&mut self, Word { text, span }: &Word, from: Place, to: Place) -> Result<(), Problem> {
        if let Some(&tree) = self.trees.get(text.as_str()) {
            if self.stages.contains(text) {
                let problem = Problem::new(*span, format!("the stage `{text}` contains itself"));
                return Err(problem.help("write a loop with `*` or `+`"));
            }
            self.stages.push(text.clone());
            self.used.insert(text.clone());
            self.part(tree, from, to)?;
            self.stages.pop();
            return Ok(());
        }
        let event = self.events.iter().position(|event| event.family == *text).ok_or_else(|| {
            let known =
                self.events.iter().map(|event| event.family.as_str()).chain(self.trees.keys().copied());
            Problem::new(*span, format!("`{text}` is neither an event nor a stage")).suggest(text, known)
        })?;
        if let Origin::Pick(_) = self.events[event].origin {
            return Err(Problem::new(
                *span,
                format!("`{text}` is a pick, and a model has only what the program does"),
            ));
        }
        let (file, at) = (&self.source.file, span.start());
        let place = format!("{file}:{}:{}", self.source.line(at), self.source.column(at));
        let label =
            Label { event, family: text.clone(), stages: self.stages.clone(), place, rounds: self.rounds };
        self.net.transitions.push(Transition {
            label: Some(label),
            inputs: vec![(from, 1)],
            outputs: vec![(to, 1)],
        });
        Ok(())
    }

    fn place(&mut self, name: &'static str) -> Place {
        self.net.places.push(name);
        self.net.places.len() - 1
    }

    fn step(&mut self, from: Place, to: Place) {
        self.silent(&[(from, 1)], &[(to, 1)]);
    }

    fn silent(&mut self, inputs: &[(Place, u64)], outputs: &[(Place, u64)]) {
        let arcs = |arcs: &[(Place, u64)]| arcs.iter().copied().filter(|&(_, weight)| weight > 0).collect();
        self.net.transitions.push(Transition { label: None, inputs: arcs(inputs), outputs: arcs(outputs) });
    }
}
