//! What keeps a block from being freed, as far as this site takes part in that.

use ride_closure::{Code, Name, Role, Template};
use ride_index::Level;

use super::Job;
use super::lexicon::spell;
use super::tie::Form;
use super::work::{Action, Closure, Work};
use crate::Input;
use crate::memory::{KEEP_HOLDS, NAMES_SHOWN_MAX, holders};

impl Job {
    /// Each is a phrase.
    pub(super) fn holders(&self, name: &Name) -> Vec<String> {
        if !self.is_live() {
            return Vec::new();
        }
        let (plan, common) = (&self.wiring.plan, self.commons.get(name).filter(|item| item.lease.is_some()));
        let mut holders = holders(&self.memory.saves, &self.memory.kept, std::slice::from_ref(name));
        holders.extend(common.filter(|item| item.marks.keep).map(|_| KEEP_HOLDS.to_owned()));
        if common.is_some() && *plan.role(name.family) == Role::Open {
            holders.push("its open family, until the job ends or it is unlinked".to_owned());
        }
        holders.extend(self.loops_holding(name).into_iter().map(|(place, _)| format!("the loop at {place}")));
        self.shard.held(&self.wiring, Level::default(), name, |rule, binding, _| {
            holders.push(match binding {
                Some(binding) => {
                    format!("{}, which waits for other inputs", plan.show_closure(rule, &binding))
                }
                None => format!("{}, until all that rule's closures have run", plan.show_closure(rule, &[])),
            })
        });

        let reading = |closure: &Closure, doing: &str| {
            let form = closure.form(&self.wiring);
            let reads = self.reads(&form, &closure.action, name, |input| input.name(&closure.binding).ok());
            reads.then(|| format!("{}, which {doing}", form.plan.show_closure(form.id, &closure.binding)))
        };
        let running = self.running.values().filter_map(|attempt| reading(&attempt.closure, "is running"));
        let queued = self.queue.ready.values().flatten().filter_map(|queued| match &queued.work {
            Work::Closure(closure) => reading(closure, "waits for a slot"),
            Work::Range(range) => {
                let (form, binding) = (range.form(&self.wiring), range.cursor.start());
                let reads = self.reads(&form, &range.action, name, |input| input.name(binding).ok());
                reads.then(|| {
                    format!("{}, whose closures wait for slots", form.plan.show_closure(form.id, binding))
                })
            }
        });
        holders.extend(running.chain(queued).take(NAMES_SHOWN_MAX));
        let mut makers = self.memory.makers(name).into_iter().map(|(rule, _)| &plan.rules[rule].code);
        if self.origin.is_some() && makers.any(|code| matches!(code, Code::Load(_))) {
            holders.push("its load, until the job ends".to_owned());
        }
        holders
    }

    fn reads(
        &self,
        form: &Form<'_>,
        action: &Action,
        name: &Name,
        named: impl Fn(&Template) -> Option<Name>,
    ) -> bool {
        let (family, segments) = spell(&self.wiring.plan, name);
        let templates = form.rule.alternatives.get(action.alternative()).into_iter().flatten();
        let mut inputs =
            templates.zip(action.inputs()).filter(|(t, _)| form.plan.families[t.family.0 as usize] == family);
        inputs.any(|(template, input)| match input {
            Input::One(_) => named(template).is_some_and(|name| name.segments[..] == *segments),
            Input::Many(entries) => entries.find(segments).is_some(),
        })
    }
}
