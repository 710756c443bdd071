//! Open jobs: an addition is refused if it clashes or comes too late, and for no other reason. News is not refused
//! for what standing queries make of it.

use std::collections::BTreeSet;

use ride_closure::{Family, Pattern, Value};
use ride_site::Step;

use super::{Checker, Violations};
use crate::code::{self, Content};
use crate::evaluate::{answers, equality, listed, save_path};
use crate::identity::{Closure, is_open, spell_pattern, spell_typed};
use crate::world::{Verdict, World};
use crate::{Addition, Program};

/// Standing queries of different programs may feed each other for ever.
const FOLLOWED_MAX: usize = 10_000;

/// The open names that something makes whatever else comes, each with what an equal closure would share.
struct Claims(Vec<(Pattern, Option<String>)>);

impl Claims {
    fn of(addition: &Addition) -> Self {
        match addition {
            Addition::Put { name, .. } => Self(vec![((&spell_typed(name)).into(), None)]),
            Addition::Program(program) => Self::of_program(program),
        }
    }

    fn of_program(program: &Program) -> Self {
        Self(listed(&program.plan).iter().flat_map(claims_of).collect())
    }

    fn clash(&self, other: &Self) -> bool {
        let clashes = |a: &(Pattern, Option<String>), b: &(Pattern, Option<String>)| {
            a.0.overlaps(&b.0) && (a.1.is_none() || a.1 != b.1)
        };
        self.0.iter().any(|a| other.0.iter().any(|b| clashes(a, b)))
    }
}

fn claims_of(closure: &Closure) -> impl Iterator<Item = (Pattern, Option<String>)> {
    let plan = &closure.statement.plan;
    let open = closure.results().filter(|names| is_open(plan, names.family));
    // No family is spelt as the empty text, so a path is a name of its own.
    let as_name = |path: String| Pattern {
        family: Family::OTHER,
        segments: ["", &path].map(|text| Some(Value::text(text))).into_iter().collect(),
    };
    let path = save_path(closure.rule(), &closure.binding).map(as_name);
    open.map(|names| spell_pattern(plan, &names)).chain(path).map(|names| (names, equality(closure)))
}

/// Whether the standing queries of a job's programs would turn the names that all of them list, and those that were
/// published, into a clash.
fn leads_to_a_clash(world: &World, job: usize) -> bool {
    let (own, additions) =
        (&world.scenario.jobs[job].program, || world.visitors(job).map(|(addition, _)| addition));
    let added = additions()
        .filter_map(|addition| if let Addition::Program(program) = addition { Some(program) } else { None });
    let programs = Vec::from_iter(added.chain([own]));
    let mut claims = Claims::of_program(own);
    claims.0.extend(additions().flat_map(|addition| Claims::of(addition).0));
    let steps = world.terminals[job].job.iter().flat_map(|&job| world.history.job(job).steps());
    let published = steps.filter_map(|(.., step)| match &step {
        Step::Started { rule, lineage: lineage @ Some(_), binding, .. } => {
            Some(Closure::noted(&own.plan, *rule, lineage.as_ref(), binding))
        }
        _ => None,
    });
    let mut queue = Vec::from_iter(claims.0.iter().map(|(names, _)| names.clone()));
    published.for_each(|closure| queue.extend(claims_of(&closure).map(|(names, _)| names)));
    let (mut next, mut followed) = (0, BTreeSet::new());
    while let Some(names) = queue.get(next).cloned().filter(|_| next < FOLLOWED_MAX) {
        next += 1;
        let is_new = names.as_name().is_some() && followed.insert(names.clone());
        for closure in programs.iter().filter(|_| is_new).flat_map(|program| answers(&program.plan, &names)) {
            let new = Claims(claims_of(&closure).collect());
            if new.clash(&claims) {
                return true;
            }
            queue.extend(new.0.iter().map(|(names, _)| names.clone()));
            claims.0.extend(new.0);
        }
    }
    false
}

/// The additions that are part of a job. If it was cut short, so may be those whose answer came after its end.
pub fn taken<'a>(world: &'a World, job: usize, cut_short: bool) -> Vec<&'a Addition> {
    let with = |verdict| world.visitors(job).filter(move |(_, visitor)| visitor.verdict == Some(verdict));
    let mut taken = Vec::from_iter(with(Verdict::Taken).map(|(addition, _)| addition));
    for (addition, _) in with(Verdict::TooLate).filter(|_| cut_short) {
        let claims = Claims::of(addition);
        let own = Claims::of_program(&world.scenario.jobs[job].program);
        if !claims.clash(&own) && !taken.iter().any(|other| claims.clash(&Claims::of(other))) {
            taken.push(addition);
        }
    }
    taken
}

pub fn check(world: &World, job: usize, found: &mut Violations) {
    let all = Vec::from_iter(
        world.visitors(job).map(|(addition, visitor)| (Claims::of(addition), visitor.verdict)),
    );
    if all.is_empty() {
        return;
    }
    let own = Claims::of_program(&world.scenario.jobs[job].program);
    for (position, (addition, visitor)) in world.visitors(job).enumerate() {
        let claims = &all[position].0;
        let clashes = |verdicts: &[Verdict]| {
            let mut others =
                all.iter().enumerate().filter(|(other, _)| *other != position).map(|(_, other)| other);
            claims.clash(&own)
                || others.any(|(other, verdict)| {
                    verdict.is_some_and(|v| verdicts.contains(&v)) && claims.clash(other)
                })
        };
        let place = format!("addition {position} to terminal {job}'s job");
        let is_news = matches!(addition, Addition::Program(program) if program.plan.is_news);
        match visitor.verdict {
            Some(Verdict::Taken) if clashes(&[Verdict::Taken]) => {
                found.add(Checker::Unique, format!("{place} is taken, though it clashes"));
            }
            Some(Verdict::Refused)
                if !clashes(&[Verdict::Taken, Verdict::TooLate])
                    && (is_news || !leads_to_a_clash(world, job)) =>
            {
                found.add(
                    Checker::Results,
                    format!("{place} has no rival, and is refused: {}", visitor.refusal),
                );
            }
            _ => {}
        }
        if let (Addition::Put { path, .. }, Some((_, read))) = (addition, visitor.read.first())
            && code::load(path).as_ref() != Ok::<&Content, _>(read)
        {
            found.add(Checker::Durable, format!("{place} reads back as {read}"));
        }
    }
}
