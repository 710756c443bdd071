//! The origin's dealings with terminals: `home` closures, and progress for those who watch.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use ride_closure::{Code, check_save, normal_path};
use ride_index::{Cause, Wiring};
use ride_overlay::Time;
use rustc_hash::FxHashMap;

use super::conductor::Conductor;
use super::waves::Pace;
use super::work::{Closure, Weight};
use super::{Env, Job};
use crate::desk::Asker;
use crate::message::Owner;
use crate::{
    Block, Fault, Input, JobStatus, Made, PlantedBug, Reply, Request, RequestId, Save, Seen, Submission,
};

/// A terminal hears of mere counts no more often than this.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// What only a job's origin has.
pub(super) struct Origin {
    pub conductor: Conductor,
    pub pace: Pace,
    /// Grows with every wave that changes a count.
    pub version: u64,
    pub fail_fast: bool,
    /// Until the job is admitted.
    pub submitted: Option<(RequestId, Box<Submission>)>,
    /// What the terminal loaded at submission, by path.
    loaded: FxHashMap<String, Block>,
    /// The closures that wait for a terminal to load a path, by number.
    pub loading: BTreeMap<u64, (String, Closure)>,
    loads: u64,
    saved: FxHashMap<String, Owner>,
    /// The status that watchers get, with its version and its time.
    shown: Option<(JobStatus, u64, Time)>,
}

impl Origin {
    pub fn new(env: &Env<'_>, wiring: Arc<Wiring>, id: RequestId, submission: Box<Submission>) -> Self {
        Self {
            conductor: Conductor::new(wiring, env.has_bug(PlantedBug::SingleWave)),
            pace: Pace::new(env.now),
            version: 1,
            fail_fast: submission.fail_fast,
            submitted: Some((id, submission)),
            loaded: FxHashMap::default(),
            loading: BTreeMap::new(),
            loads: 0,
            saved: FxHashMap::default(),
            shown: None,
        }
    }

    /// Unpacks the submission, and gives the request to answer if it is still open.
    pub fn take_submission(&mut self) -> Option<RequestId> {
        let (id, submission) = self.submitted.take()?;
        self.loaded.extend(submission.loads);
        Some(id)
    }

    /// When a watcher has something new to hear.
    fn due(&self, seen: Seen, saves: usize) -> Option<Time> {
        let loads = self.loading.keys().next_back().is_some_and(|&load| load > seen.loads);
        match &self.shown {
            Some((_, version, at)) if !loads && saves <= seen.saves && *version <= seen.version => {
                (self.version > *version).then_some(*at + PROGRESS_INTERVAL)
            }
            _ => Some(Time::ZERO),
        }
    }
}

impl Job {
    pub(super) fn run_at_home(&mut self, env: &mut Env<'_>, mut closure: Closure) {
        let wiring = self.wiring.clone();
        let rule = &wiring.plan.rules[closure.rule];
        let Some(origin) = &mut self.origin else {
            return self.fail(
                env,
                closure,
                Fault::new("it reached another node than the job's origin"),
                Cause::Broken,
            );
        };
        let fault = match (&rule.code, closure.action.inputs()) {
            (Code::Load(path), _) => {
                let path = path.render(&closure.binding).unwrap_or_default();
                if let Some(block) = origin.loaded.get(&path).cloned() {
                    return self.succeed(env, closure, [Made::One(block)], Duration::ZERO);
                }
                origin.loads += 1;
                origin.loading.insert(origin.loads, (path, closure));
                return;
            }
            (Code::Save(path), [Input::One(block)]) => match check_save(path, &closure.binding) {
                Err(cause) => cause,
                Ok(path) => match origin.saved.entry(normal_path(&path)) {
                    Entry::Occupied(rival) => format!(
                        "two closures save to {path}: {}, and {}",
                        wiring.plan.show_closure(rival.get().0, &rival.get().1),
                        wiring.plan.show_closure(closure.rule, &closure.binding),
                    ),
                    Entry::Vacant(free) => {
                        free.insert((closure.rule, closure.binding.clone()));
                        let name = rule.alternatives[closure.action.alternative()][0].name(&closure.binding);
                        self.memory
                            .saves
                            .extend(name.map(|name| (name, Save { path, block: block.clone() })));
                        self.pin(env, closure.rule, block);
                        // Its read is never given back, since that could overtake the pin.
                        closure.action.share(Weight::MAX);
                        return self.succeed(env, closure, [], Duration::ZERO);
                    }
                },
            },
            _ => "a save takes one block".to_owned(),
        };
        self.fail(env, closure, Fault::new(fault), Cause::Broken);
    }

    /// Takes a terminal's answer to a load.
    pub fn loaded(&mut self, env: &mut Env<'_>, load: u64, block: Result<Block, String>) {
        let live = self.is_live();
        let Some((_, closure)) = self.origin.as_mut().filter(|_| live).and_then(|o| o.loading.remove(&load))
        else {
            return;
        };
        match block {
            Ok(block) => self.succeed(env, closure, [Made::One(block)], Duration::ZERO),
            Err(cause) => self.try_again(env, closure, Fault::new(cause)),
        }
    }

    pub fn watch(&mut self, asker: Asker, seen: Seen) {
        self.requests.push((asker, Request::Watch { job: self.id, origin: self.origin(), seen }));
    }

    pub(super) fn watch_deadline(&self) -> Option<Time> {
        self.requests.iter().filter_map(|(_, request)| self.watcher_due(request)).map(|(_, due)| due).min()
    }

    fn watcher_due(&self, request: &Request) -> Option<(Seen, Time)> {
        let Request::Watch { seen, .. } = *request else { return None };
        Some((seen, self.origin.as_ref()?.due(seen, self.memory.saves.len())?))
    }

    pub(super) fn serve_watchers(&mut self, env: &mut Env<'_>) {
        for (asker, request) in std::mem::take(&mut self.requests) {
            let due = self.watcher_due(&request).filter(|(_, due)| *due <= env.now && self.is_live());
            let Some(((seen, _), origin)) = due.zip(self.origin.as_ref()) else {
                self.requests.push((asker, request));
                continue;
            };
            // The status of a large plan is costly to build, so a stream of saves shares one.
            let fresh =
                |shown: &&(_, u64, Time)| shown.1 == origin.version || env.now < shown.2 + PROGRESS_INTERVAL;
            let shown = origin.shown.as_ref().filter(fresh).cloned();
            let shown = shown.unwrap_or_else(|| (self.status(env.now), origin.version, env.now));
            let mut progress = self.memory.progress(shown.0.clone(), Seen { version: shown.1, ..seen });
            let loads = origin.loading.range(seen.loads.saturating_add(1)..);
            progress.loads = loads.map(|(&load, (path, _))| (load, path.clone())).collect();
            progress.seen.loads = origin.loads;
            let (to, message) = asker.reply(Reply::Progress(Box::new(progress)));
            env.outbox.route(to, message);
            self.origin.iter_mut().for_each(|origin| origin.shown = Some(shown.clone()));
        }
    }
}
