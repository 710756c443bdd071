//! Visitors: terminals that each bring one addition to an open job. When all have had their answer, the job's own
//! terminal closes it.

use std::sync::Arc;

use ride_site::{Added, Block};

use super::terminal::Act;
use super::{Action, Errand, Terminal, World};
use crate::identity::spell_typed;
use crate::{Addition, Cue, Program, code};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Taken,
    Refused,
    /// It was refused when the job may have been closed or over.
    TooLate,
}

impl World<'_> {
    /// Those of the job at this position, each with what it brings.
    pub fn visitors(&self, job: usize) -> impl Iterator<Item = (&Addition, &Terminal)> {
        let visitors = self.terminals.iter().filter(move |terminal| terminal.spec == job);
        visitors.filter_map(move |visitor| {
            Some((&self.scenario.jobs[job].visits[visitor.visit?].addition, visitor))
        })
    }

    /// The job at this position has been admitted.
    pub(super) fn invite(&mut self, job: usize) {
        let spec = &self.scenario.jobs[job];
        for terminal in 0..self.terminals.len() {
            if let Some(visit) =
                self.terminals[terminal].visit.filter(|_| self.terminals[terminal].spec == job)
            {
                self.terminals[terminal].job = self.terminals[job].job;
                self.expect(
                    self.now + spec.visits[visit].after,
                    Action::Terminal { terminal, act: Act::Begin.into() },
                );
            }
        }
        if let Some(after) = spec.close_after {
            self.expect(
                self.now + after,
                Action::Terminal { terminal: job, act: Act::Ask(Errand::Close).into() },
            );
        }
        self.close_if_served(job);
    }

    pub(super) fn close_if_served(&mut self, job: usize) {
        if self.scenario.jobs[job].program.plan.is_open
            && self.visitors(job).all(|(_, visitor)| visitor.is_served())
        {
            self.terminal_acts(job, Act::Ask(Errand::Close));
        }
    }

    fn brought_by(&self, terminal: usize) -> Option<Addition> {
        let Terminal { spec, visit, .. } = self.terminals[terminal];
        Some(self.scenario.jobs[spec].visits[visit?].addition.clone())
    }

    pub(super) fn addition(&mut self, terminal: usize, node: usize) -> Option<Arc<ride_site::Addition>> {
        let content = match self.brought_by(terminal)? {
            Addition::Put { name, path } => Added::Block(name, self.hold(node, code::load(&path).ok()?)),
            Addition::Program(program) => {
                let (code_files, loads) = self.upload(&program, node);
                Added::Program { plan: program.plan, code_files, loads }
            }
        };
        Some(Arc::new(ride_site::Addition { token: self.terminals[terminal].token, content }))
    }

    /// Puts a program's code files and loads into a node's store.
    pub(super) fn upload(&mut self, program: &Program, node: usize) -> (Vec<Block>, Vec<(String, Block)>) {
        let mut load = |path: &str| code::load(path).ok().map(|content| self.hold(node, content));
        let code_files = program.code_paths().filter_map(|path| load(&path)).collect();
        (code_files, program.loads.iter().filter_map(|path| Some((path.clone(), load(path)?))).collect())
    }

    /// A block that was put is then read back, as `get --wait` would.
    pub(super) fn taken(&mut self, terminal: usize, node: usize) {
        self.terminals[terminal].verdict = Some(Verdict::Taken);
        match self.brought_by(terminal) {
            Some(Addition::Put { name, path }) => {
                self.check_loads(terminal, node, [path]);
                self.ask(terminal, Errand::Get(spell_typed(&name)));
            }
            Some(Addition::Program(program)) => self.check_loads(terminal, node, program.paths()),
            None => {}
        }
        self.cue(Cue::Addition, node);
    }

    /// Whether a visitor's job may no longer be open.
    pub(super) fn may_be_over(&self, terminal: usize) -> bool {
        let job = self.terminals[terminal].spec;
        let owner = &self.terminals[job];
        owner.closed || owner.cancelled || owner.ended_at.is_some() || self.scenario.jobs[job].fail_fast
    }

    pub(super) fn refused(&mut self, terminal: usize, why: String) {
        let verdict = if self.may_be_over(terminal) { Verdict::TooLate } else { Verdict::Refused };
        (self.terminals[terminal].verdict, self.terminals[terminal].refusal) = (Some(verdict), why);
    }
}
