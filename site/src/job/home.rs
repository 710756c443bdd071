//! The origin's dealings with terminals: `home` closures, and progress for those who watch.

use std::collections::hash_map::Entry;
use std::time::Duration;

use ride_closure::{Code, Family, Name, Role, check_save, normal_path};
use ride_index::Cause;
use ride_overlay::Time;

use super::echo::Credit;
use super::tie::Form;
use super::usage::Ending;
use super::work::{Closure, Weight};
use super::{Env, Job};
use crate::block::Custody;
use crate::message::JobMessage;
use crate::{Fault, Input, Made, Progress, Save, Seen};

/// A terminal hears of mere counts no more often than this.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// Each answer carries a whole status. So only this many first saves are told one by one, and later ones once there
/// are so many, or with the next counts.
const SAVES_TOLD_TOGETHER: usize = 32;

impl Job {
    /// Gives the closure back, unless it loads a path that a terminal has yet to send.
    pub(super) fn await_load(&mut self, closure: Closure) -> Option<Closure> {
        let (Code::Load(path), Some(origin)) = (&closure.form(&self.wiring).rule.code, &mut self.origin)
        else {
            return Some(closure);
        };
        let Some(path) =
            path.render(&closure.binding).filter(|path| origin.block_at(&closure, path).is_none())
        else {
            return Some(closure);
        };
        origin.loads += 1;
        origin.loading.insert(origin.loads, (path, closure));
        None
    }

    pub(super) fn run_at_home(&mut self, env: &mut Env<'_>, mut closure: Closure) {
        let wiring = self.wiring.clone();
        let (recipe, owner) = (closure.recipe().cloned(), self.owner(&closure));
        let rule =
            recipe.as_ref().map_or_else(|| &wiring.plan.rules[closure.rule], |recipe| &recipe.plan.rules[0]);
        let (inputs, is_dry, name) =
            (self.absences.filled(&closure.action), self.is_dry(), self.saved_name(&closure));
        let Some(origin) = &mut self.origin else {
            return self.fail(
                env,
                closure,
                Fault::new("it reached another node than the job's origin"),
                Cause::Broken,
            );
        };
        let fault = match (&rule.code, &inputs[..]) {
            (Code::Load(path), _) => {
                match path.render(&closure.binding).and_then(|path| origin.block_at(&closure, &path)) {
                    Some(block) => {
                        let made = [Made::One(block.clone())];
                        self.record_instant(env, &closure, Ending::Done);
                        return self.succeed(env, closure, made, &Credit::default());
                    }
                    None => "its path cannot be formed".to_owned(),
                }
            }
            (Code::Save(path), [Input::One(block), ..]) => match check_save(path, &closure.binding) {
                Err(cause) => cause,
                Ok(path) => match origin.saved.entry(normal_path(&path)) {
                    Entry::Occupied(rival) => format!(
                        "two closures save to {path}: {}, and {}",
                        rival.get().show(&wiring.plan),
                        owner.show(&wiring.plan),
                    ),
                    Entry::Vacant(free) => {
                        free.insert(owner);
                        self.memory
                            .saves
                            .extend((!is_dry).then(|| (name, Save { path, block: block.clone() })));
                        if let Some(stored) =
                            block.stored().filter(|stored| stored.custody == Custody::Counted)
                        {
                            self.tally.of(closure.rule).opened += 1;
                            env.route(
                                self.id,
                                stored.holder,
                                JobMessage::Pin { maker: closure.rule, block: stored.id },
                            );
                        }
                        // Its read is never given back, since that could overtake the pin.
                        closure.action.share(Weight::MAX);
                        self.record_instant(env, &closure, Ending::Done);
                        return self.succeed(env, closure, [], &Credit::default());
                    }
                },
            },
            _ => "a save takes one block".to_owned(),
        };
        self.record_instant(env, &closure, Ending::Failed);
        self.fail(env, closure, Fault::new(fault), Cause::Broken);
    }

    /// The job's name for the block of a save. One that has none there gets a name that nobody can ask for.
    fn saved_name(&self, closure: &Closure) -> Name {
        let Form { plan, rule, .. } = closure.form(&self.wiring);
        let input = rule.alternatives.get(closure.action.alternative()).and_then(|group| group.first());
        let name =
            input.filter(|_| rule.within.is_none()).and_then(|input| input.name(&closure.binding).ok());
        let name = name.and_then(|name| match closure.recipe() {
            Some(_) => (*plan.role(name.family) == Role::Open).then(|| self.lexicon.name(plan, name)),
            None => self.wiring.is_last_at(&name, closure.rule).then_some(name),
        });
        name.unwrap_or(Name { family: Family::OTHER, segments: <_>::default() })
    }

    /// A terminal could not read a path.
    pub fn load_failed(&mut self, env: &mut Env<'_>, path: &str, cause: &str) {
        let live = self.is_live();
        let Some(origin) = self.origin.as_mut().filter(|_| live) else { return };
        for (_, (_, mut closure)) in
            Vec::from_iter(origin.loading.extract_if(.., |_, (wanted, _)| wanted == path))
        {
            self.note_start(env, &mut closure);
            self.record_instant(env, &closure, Ending::Failed);
            self.try_again(env, closure, Fault::new(cause));
        }
    }

    /// When a watcher has something new to hear.
    pub fn progress_due(&self, seen: Seen) -> Option<Time> {
        let (origin, seen) = (self.origin.as_ref().filter(|_| self.is_live())?, seen.of(self.id.generation));
        let loads = origin.loading.keys().next_back().is_some_and(|&load| load > seen.loads);
        let saves = self.memory.saves.len().saturating_sub(seen.saves);
        let is_urgent =
            loads || saves >= if seen.saves < SAVES_TOLD_TOGETHER { 1 } else { SAVES_TOLD_TOGETHER };
        match &origin.shown {
            Some((_, version, at)) if !is_urgent && *version <= seen.version => {
                (origin.version > *version || saves > 0).then_some(*at + PROGRESS_INTERVAL)
            }
            _ => Some(Time::ZERO),
        }
    }

    pub fn progress(&mut self, now: Time, seen: Seen) -> Option<Progress> {
        let origin =
            self.origin.as_ref().filter(|_| self.progress_due(seen).is_some_and(|due| due <= now))?;
        // The status of a large plan is costly to build, so a stream of saves shares one.
        let fresh = |shown: &&(_, u64, Time)| shown.1 == origin.version || now < shown.2 + PROGRESS_INTERVAL;
        let shown = origin
            .shown
            .as_ref()
            .filter(fresh)
            .cloned()
            .or_else(|| Some((self.status(now)?, origin.version, now)))?;
        let seen = Seen { version: shown.1, ..seen.of(self.id.generation) };
        let mut progress = Progress::new(shown.0.clone(), seen, &self.memory.saves, |(_, save)| save.clone());
        let loads = origin.loading.range(seen.loads.saturating_add(1)..);
        for (_, (path, closure)) in loads {
            progress.loads.push(path.clone());
            progress.links.extend(closure.form(&self.wiring).rule.options.in_place.then(|| path.clone()));
        }
        progress.seen.loads = origin.loads;
        self.origin.as_mut()?.shown = Some(shown);
        Some(progress)
    }
}
