//! How the terminal learns of a block `Stop`: it adds rules that save those, to paths that no file can have.

use std::collections::BTreeSet;

use ride_closure::{NOWHERE, Plan};
use ride_site::{Block, Save};
use ride_watch::STOP;

use crate::error::{Error, Result};
use crate::program::{Openness, Program};

const REASON_CHARS_MAX: usize = 200;

pub struct Stop {
    pub name: String,
    /// The first line of its block.
    pub reason: Option<String>,
}

/// One for each number of segments that the plan's rules give a `Stop`. Nothing if they make none.
pub fn rules(plan: &Plan) -> Result<Option<Plan>> {
    let results = plan.rules.iter().flat_map(|rule| &rule.results).map(|result| &result.template);
    let stops = results.filter(|name| plan.families[name.family.0 as usize] == STOP);
    let rule = |segments| {
        let name = STOP.to_owned() + &String::from_iter((0..segments).map(|n| format!(".s{n}")));
        format!("() = {name} : home.'save {NOWHERE}{}';\n", name.replace('.', ".$"))
    };
    let text =
        String::from_iter(BTreeSet::from_iter(stops.map(|name| name.segments.len())).into_iter().map(rule));
    let compile = || Program::of_own("ride watch", &text, &[], Openness::Open).map_err(Error::in_program);
    (!text.is_empty()).then(|| Ok(compile()?.compiled.plan)).transpose()
}

/// Takes them out of a job's saves.
pub fn take_stops(saves: &mut Vec<Save>) -> Vec<Stop> {
    let is_stop =
        |save: &mut Save| save.path.strip_prefix(NOWHERE).is_some_and(|name| name.starts_with(STOP));
    let stop = |Save { path, block, .. }| {
        let text =
            if let Block::Inline { bytes, .. } = &block { std::str::from_utf8(bytes).ok() } else { None };
        let line = text.and_then(|text| text.lines().map(str::trim).find(|line| !line.is_empty()));
        Stop {
            name: path[NOWHERE.len()..].replace("%2F", "/").replace("%25", "%"),
            reason: line.map(|line| line.chars().take(REASON_CHARS_MAX).collect()),
        }
    };
    saves.extract_if(.., is_stop).map(stop).collect()
}
