//! What terminals bring to an open job.

use super::shapes::VARIABLES;
use super::{Axis, Draft, Family, Generator};
use crate::Addition;

/// An addition whose program is not yet compiled.
#[derive(Clone)]
pub enum Brought {
    Blocks(Addition),
    Text(String),
}

impl Generator {
    /// Families that the job's program reads, and that only terminals make.
    pub(super) fn awaited_families(&mut self) {
        if self.chance(80) {
            let size = self.rng.u32(1..5);
            let events = self.open_family("Event", &[Axis::numbers(size)], true);
            if size > 2 {
                let blocks = Vec::from_iter((0..size).map(|at| self.block(&events, at)));
                self.brought.extend(blocks.chunks(2).map(|batch| Brought::Blocks(Addition::news(batch))));
            } else {
                (0..size).for_each(|at| self.put(&events, at));
            }
            if self.chance(30) {
                self.put(&events, 0);
            }
        }
        if self.chance(50) {
            let brought = self.open_family("Brought", &[Axis::numbers(4)], true);
            let draft = Draft::new(brought.at(&["i"]), []).over("i in FIRST..END".to_owned());
            let rule = self.added_text(|this| this.write(draft, &brought));
            let part = |first, end| Brought::Text(rule.replace("FIRST", first).replace("END", end));
            // Parts that overlap have equal closures.
            let parts: &[_] = if self.chance(50) { &[("0", "4")] } else { &[("0", "3"), ("1", "4")] };
            self.brought.extend(parts.iter().map(|(first, end)| part(first, end)));
            match self.rng.u32(0..6) {
                0 => self.put(&brought, 3),
                1 => self
                    .brought
                    .push(Brought::Text(format!("{} : system.'calc 5';\n", brought.at(&["(1 + 1)"])))),
                _ => {}
            }
        }
    }

    fn put(&mut self, family: &Family, at: u32) {
        let (name, path) = self.block(family, at);
        self.brought.push(Brought::Blocks(Addition::put(&name, &path)));
    }

    /// A name, and the path of its bytes.
    fn block(&mut self, family: &Family, at: u32) -> (String, String) {
        let folder = if family.numbers { "small" } else { "large" };
        (family.at(&[at.to_string()]), format!("{folder}/{}", self.fresh_name("put")))
    }

    /// The statements that `write` adds, as a program of their own.
    fn added_text(&mut self, write: impl FnOnce(&mut Self)) -> String {
        let outer = std::mem::take(&mut self.text);
        self.uses();
        write(self);
        std::mem::replace(&mut self.text, outer)
    }

    /// Programs that read the job's families, and a put that clashes with one of its `listed` names.
    pub(super) fn late_additions(&mut self, listed: &Family) {
        for _ in 0..self.rng.u32(0..3) {
            let (input, is_early) = self.one_of(&self.shared.clone());
            self.families = vec![input.clone()];
            let text = self.added_text(|this| {
                this.context.added = true;
                match this.rng.u32(0..8) {
                    0 if is_early && !input.axes.is_empty() => {
                        let all = this.family("All", &[], true);
                        let draft = Draft::new(all.name.clone(), [input.at(&vec!["*"; input.axes.len()])]);
                        this.write(draft.reading(&[&input]), &all);
                    }
                    1 => this.recursion(),
                    2 => {
                        this.context.private = true;
                        this.repetition();
                        this.context.private = false;
                    }
                    3 => this.late_load(),
                    4 => this.source(),
                    _ => this.map(),
                }
                let last = this.families[this.families.len() - 1].clone();
                let path = VARIABLES[..last.axes.len()]
                    .iter()
                    .fold(this.fresh_name("added"), |path, variable| format!("{path}_${{{variable}}}"));
                this.line(&format!("() = {} : home.'save {path}'", last.at(&VARIABLES[..last.axes.len()])));
            });
            self.brought.push(Brought::Text(text));
        }
        if self.chance(15) {
            self.put(listed, 0);
        }
    }
}
