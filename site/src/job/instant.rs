//! Closures that need no slot: `system` ones on inline blocks, skips, `unlink`, and at the origin `home` ones.

use ride_closure::Code;
use ride_index::Cause;

use super::echo::Credit;
use super::tie::Form;
use super::usage::Ending;
use super::work::{Action, Closure, Work};
use super::{Env, Job};
use crate::{Fault, Input, Made, Step, system};

/// Ranges rest while this many closures wait for slots or for answers, so that they do not run far ahead.
const BACKLOG_MAX: usize = 4096;

impl Job {
    pub(super) fn has_instant_work(&self, env: &Env<'_>) -> bool {
        let has_ranges = !self.queue.ranges.is_empty() && self.may_run_ahead(env);
        (has_ranges || !self.queue.instant.is_empty()) && !self.is_resting(env.core)
    }

    pub(super) fn run_instant(&mut self, env: &mut Env<'_>, steps: usize) {
        for _ in 0..if self.is_resting(env.core) { 0 } else { steps } {
            if let Some(closure) = self.queue.instant.pop_front() {
                self.run_now(env, closure);
            } else if self.may_run_ahead(env)
                && let Some(range) = self.queue.ranges.pop_front()
            {
                let (closure, rest) = self.expand(env, range);
                self.queue.ranges.extend(rest);
                match closure {
                    Some(closure) if self.recalls.is_on() => self.enqueue(env, Work::Closure(closure)),
                    Some(closure) => self.run_now(env, closure),
                    None => {}
                }
            } else {
                break;
            }
            self.serve_scopes(env);
        }
    }

    fn may_run_ahead(&self, env: &Env<'_>) -> bool {
        let answers = self.claims.pending() + self.recalls.pending() + self.absences.pending();
        !env.core.congested && self.queue.ready_count + answers < BACKLOG_MAX
    }

    fn run_now(&mut self, env: &mut Env<'_>, closure: Closure) {
        env.trail = closure.trail;
        match &closure.action {
            Action::Run { .. } => {}
            Action::Fail(cause) => {
                return self.fail(env, closure.clone(), Fault::new(&**cause), Cause::Broken);
            }
            Action::Skip | Action::Seed => return self.skip(env, closure),
        }
        let Some(mut closure) = self.await_load(closure) else { return };
        self.note_start(env, &mut closure);
        let form @ Form { plan, rule, .. } = closure.form(&self.wiring);
        match rule.code {
            Code::Load(_) | Code::Save(_) => return self.run_at_home(env, closure),
            Code::Unlink(_) => {
                self.record_instant(env, &closure, Ending::Done);
                return self.unlink(env, closure);
            }
            _ => {}
        }
        let inputs = form.visible(closure.action.inputs());
        let name = |position: usize, entry: usize| {
            let template = &rule.alternatives[closure.action.alternative()][position];
            match &inputs[position] {
                Input::Many(entries) => plan.show_entry(template, &entries.name(entry)),
                Input::One(_) => plan.show_template(template, &closure.binding),
            }
        };
        let result = system::run(rule, &closure.binding, inputs, name);
        self.record_instant(env, &closure, if result.is_ok() { Ending::Done } else { Ending::Failed });
        match result {
            Ok(block) => self.succeed(env, closure, [Made::One(block)], &Credit::default()),
            Err(cause) => self.try_again(env, closure, Fault::new(cause)),
        }
    }

    pub(super) fn note_start(&self, env: &mut Env<'_>, closure: &mut Closure) {
        closure.tries = closure.tries.saturating_add(1);
        env.note(self.id, || {
            let ((rule, lineage), binding) = (closure.noted(), closure.binding.clone());
            let (inputs, remake) = (self.absences.filled(&closure.action), closure.remake.is_some());
            Step::Started { rule, lineage, binding, inputs, remake }
        });
    }

    /// Queues a failed closure again, unless that was its last try.
    pub(super) fn try_again(&mut self, env: &mut Env<'_>, closure: Closure, fault: Fault) {
        if closure.tries <= closure.form(&self.wiring).rule.options.retries {
            self.enqueue(env, Work::Closure(closure));
        } else {
            self.give_up(env, closure, fault);
        }
    }
}
