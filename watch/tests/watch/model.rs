//! The net against the tree: each accepts the same sequences, and so does the net as it is exported.

use std::collections::{BTreeMap, BTreeSet};

use expect_test::expect;
use fastrand::Rng;
use ride_watch::{Course, Experiment, Order};

use crate::experiment;

pub const EVENTS: &str = "event A.n = line 'a'; event B.n = line 'b'; event C.n = line 'c';\n";
const NAMES: [&str; 3] = ["A", "B", "C"];
const LENGTH_MAX: usize = 5;

type Run = Vec<usize>;

enum Tree {
    Event(usize),
    Sequence(Box<Tree>, Box<Tree>),
    Variants(Box<Tree>, Box<Tree>),
    /// The least and the most rounds, and how that is written.
    Loop(Box<Tree>, usize, usize, String),
    Stage(Box<Tree>),
}

impl Tree {
    fn random(rng: &mut Rng, depth: u32) -> Self {
        let (kind, count) = (if depth == 0 { 0 } else { rng.u32(..11) }, rng.usize(..4));
        let event = rng.usize(..NAMES.len());
        let mut part = || Box::new(Self::random(rng, depth - 1));
        match kind {
            0 => Self::Event(event),
            1..=3 => Self::Sequence(part(), part()),
            4..=5 => Self::Variants(part(), part()),
            6 => Self::Loop(part(), 0, 1, "?".to_owned()),
            7 => Self::Loop(part(), 0, LENGTH_MAX, "*".to_owned()),
            8 => Self::Loop(part(), 1, LENGTH_MAX, "+".to_owned()),
            9 => Self::Loop(part(), count, count, format!("*{count}")),
            _ => Self::Stage(part()),
        }
    }

    fn text(&self, stages: &mut Vec<String>) -> String {
        match self {
            Self::Event(event) => NAMES[*event].to_owned(),
            Self::Sequence(a, b) => format!("{} {}", a.text(stages), b.text(stages)),
            Self::Variants(a, b) => format!("({} || {})", a.text(stages), b.text(stages)),
            Self::Loop(body, _, _, mark) => format!("({}){mark}", body.text(stages)),
            Self::Stage(body) => {
                let body = body.text(stages);
                stages.push(format!("stage S{} = {body};\n", stages.len()));
                format!("S{}", stages.len() - 1)
            }
        }
    }

    /// All its sequences, as far as the greatest length.
    fn runs(&self) -> BTreeSet<Run> {
        let join = |a: &BTreeSet<Run>, b: &BTreeSet<Run>| -> BTreeSet<Run> {
            let fitting = |a: &Run| {
                Vec::from_iter(
                    b.iter().filter(|b| a.len() + b.len() <= LENGTH_MAX).map(|b| [&a[..], b].concat()),
                )
            };
            a.iter().flat_map(fitting).collect()
        };
        match self {
            Self::Event(event) => [vec![*event]].into(),
            Self::Sequence(a, b) => join(&a.runs(), &b.runs()),
            Self::Variants(a, b) => &a.runs() | &b.runs(),
            Self::Loop(body, least, most, _) => {
                let body = body.runs();
                let rounds = std::iter::successors(Some([Run::new()].into()), |runs| Some(join(runs, &body)));
                rounds.take(most + 1).skip(*least).flatten().collect()
            }
            Self::Stage(body) => body.runs(),
        }
    }
}

fn models(count: u64) -> impl Iterator<Item = (String, BTreeSet<Run>)> {
    (0..count).map(|seed| {
        let (tree, mut stages) = (Tree::random(&mut Rng::with_seed(seed), 1 + seed as u32 % 4), Vec::new());
        let model = tree.text(&mut stages);
        (format!("{}model = {model};", stages.concat()), tree.runs())
    })
}

pub fn departure(experiment: &Experiment, run: &[usize]) -> Option<String> {
    let mut course = Course::new(experiment);
    run.iter().for_each(|&event| course.see(event, &Vec::new(), "a line", Some(()), Order::Known));
    course.end(false);
    assert_eq!(course.troubles, [""; 0]);
    course.departure
}

#[test]
fn the_net_accepts_exactly_the_sequences_of_the_tree() {
    let (mut accepted, mut refused) = (0, 0);
    for (model, runs) in models(200) {
        let experiment = experiment(&format!("{EVENTS}{model}"));
        // An event that a model does not mention may come at any time.
        let net = experiment.net.as_ref().unwrap().pnml();
        let mentioned =
            Vec::from_iter((0..NAMES.len()).filter(|&event| net.contains(&format!(">{}<", NAMES[event]))));
        let mut open = vec![Run::new()];
        while let Some(run) = open.pop() {
            let is_accepted = departure(&experiment, &run).is_none();
            assert_eq!(is_accepted, runs.contains(&run), "{run:?} in\n{model}");
            *if is_accepted { &mut accepted } else { &mut refused } += 1;
            open.extend(
                mentioned
                    .iter()
                    .filter(|_| run.len() < LENGTH_MAX)
                    .map(|&event| [&run[..], &[event]].concat()),
            );
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} and {refused}");
}

#[test]
fn the_exported_net_has_the_same_sequences() {
    for (model, runs) in models(200) {
        let pnml = experiment(&format!("{EVENTS}{model}")).net.unwrap().pnml();
        assert_eq!(play(&pnml), runs, "{model}");
    }
}

/// The token game, knowing only the file.
fn play(pnml: &str) -> BTreeSet<Run> {
    let document = roxmltree::Document::parse(pnml).unwrap();
    let all = |tag: &'static str| document.descendants().filter(move |node| node.has_tag_name(tag));
    let text = |node: roxmltree::Node, tag: &str| {
        Some(node.children().find(|child| child.has_tag_name(tag))?.first_child()?.text()?.to_owned())
    };
    let tokens = |place| {
        Some((roxmltree::Node::attribute(&place, "id")?, text(place, "initialMarking")?.parse().ok()?))
    };
    let end = all("place").find(|place| text(*place, "name").is_some_and(|name| name == "end")).unwrap();
    let transitions = Vec::from_iter(all("transition").map(|transition| {
        let arcs = |near: &str, far: &str| {
            let own = all("arc").filter(|arc| arc.attribute(near) == transition.attribute("id"));
            Vec::from_iter(own.map(|arc| {
                (arc.attribute(far).unwrap(), text(arc, "inscription").map_or(1, |it| it.parse().unwrap()))
            }))
        };
        let event =
            text(transition, "name").map(|name| NAMES.iter().position(|known| *known == name).unwrap());
        (event, arcs("target", "source"), arcs("source", "target"))
    }));
    let (mut seen, mut open) =
        (BTreeSet::new(), vec![(Run::new(), BTreeMap::<_, u64>::from_iter(all("place").filter_map(tokens)))]);
    while let Some((run, marking)) = open.pop() {
        if run.len() > LENGTH_MAX || !seen.insert((run.clone(), marking.clone())) {
            continue;
        }
        for (event, inputs, outputs) in &transitions {
            if inputs.iter().all(|(place, weight)| marking.get(place).is_some_and(|tokens| tokens >= weight))
            {
                let mut next = marking.clone();
                inputs.iter().for_each(|(place, weight)| *next.get_mut(place).unwrap() -= weight);
                outputs.iter().for_each(|(place, weight)| *next.entry(place).or_default() += weight);
                next.retain(|_, tokens| *tokens > 0);
                open.push(([&run[..], event.as_slice()].concat(), next));
            }
        }
    }
    let complete = BTreeMap::from([(end.attribute("id").unwrap(), 1)]);
    seen.into_iter().filter(|(_, marking)| *marking == complete).map(|(run, _)| run).collect()
}

#[test]
fn a_departure_has_its_place_what_was_expected_and_what_came() {
    let model = "stage Setup = A;\nstage Step = B+ C;\nstage Solve = Step*3;\nmodel = Setup Solve;";
    let experiment = experiment(&format!("{EVENTS}{model}"));
    let runs: [&[usize]; 4] = [&[1, 2], &[0, 1, 2, 2, 0], &[0, 1, 2, 1], &[0, 1, 2, 1, 2, 1, 2, 1]];
    expect![[r#"
        the run departs from its model at its start
          expected: A in stage Setup (watch.ride:2:15)
              came: B.0, a line
        the run departs from its model after C.0
          expected: B in stage Solve > Step, round 2 of 3 (watch.ride:3:14)
              came: C.1, a line
        the run departs from its model after B.1
          expected: B in stage Solve > Step, round 2 of 3 (watch.ride:3:14)
                or: C in stage Solve > Step, round 2 of 3 (watch.ride:3:17)
              came: the end of the run
        the run departs from its model after C.2
          expected: the end of the run
              came: B.3, a line
    "#]]
    .assert_eq(&runs.map(|run| departure(&experiment, run).unwrap() + "\n").concat());
}

#[test]
fn a_loop_with_a_large_count_is_followed_to_its_last_round() {
    let experiment = experiment(&format!("{EVENTS}param N = 20000; model = A*N B;"));
    let run = |rounds| [vec![0; rounds], vec![1]].concat();
    assert_eq!(departure(&experiment, &run(20_000)), None);
    assert!(departure(&experiment, &run(19_999)).unwrap().contains("round 20000 of 20000"));
}
