//! Carrying out a site's effects, and checking on the way that it keeps to its side of the driver's contract.

use std::sync::Arc;

use ride_overlay::{Member, NodeId, View};
use ride_site::{Effect, JobId, Note, Standing, Step};
use tracing::{debug, info};

use super::disk::Write;
use super::{Act, World};
use crate::Cue;
use crate::code::{Content, Output};
use crate::identity::Closure;

impl World<'_> {
    pub(super) fn apply(&mut self, node: usize, effect: Effect) {
        match effect {
            Effect::Send { to, packet } => self.send(node, to, packet),
            Effect::View(view) => self.take_view(node, view),
            Effect::Standing(standing) => self.stand(node, standing),
            Effect::Leaving(why) => {
                info!("says: {why}");
                self.depart(node)
            }
            Effect::Start(tasks) => self.start(node, tasks),
            Effect::Stop(attempt) => self.stop(node, attempt),
            Effect::Fetch(block) => self.fetch(node, block),
            Effect::Duplicate(block, twin) => self.duplicate(node, block, twin),
            Effect::Free(block) => self.free(node, block),
            Effect::Append { book, bytes } => self.queue(node, book, Write::Append(bytes)),
            Effect::Replace { book, bytes } => self.queue(node, book, Write::Replace(Some(bytes))),
            Effect::Remove(book) => self.queue(node, book, Write::Replace(None)),
            Effect::Sync { id, book, blocks } => {
                if !blocks.is_empty() {
                    self.cue(Cue::Deposit, node);
                }
                self.queue(node, book, Write::Sync { id, blocks });
            }
            Effect::Read { id, books, .. } => self.read(node, id, books, None),
            Effect::Search { id, books, lookup } => self.read(node, id, books, Some(lookup)),
            Effect::SetAside(book) => info!("sets the book {book} aside"),
            Effect::Retire(job) => debug!("retires job {job}"),
            Effect::Forget(job) => debug!("forgets job {job}"),
            Effect::Reply { id, reply } if self.observatory.has_asked(id) => self.answer_operator(id, reply),
            Effect::Reply { id, reply } if self.office.has_asked(id) => self.answer_office(node, id, reply),
            Effect::Reply { id, reply } if self.librarian.has_asked(id) => {
                self.answer_librarian(node, id, reply)
            }
            Effect::Reply { id, reply } if self.operator.has_asked(id) => self.answer_orders(id, reply),
            Effect::Reply { id, reply } if self.crowd.has_asked(id) => self.answer_inviter(node, id, reply),
            Effect::Reply { id, reply } => self.reply(node, id, reply),
            Effect::Tell(line, message) => self.tell_host(node, line, message),
            Effect::Measure | Effect::Log(..) => {}
            Effect::Sense { plug_ins, .. } => self.nodes[node].process.runs_plug_ins = !plug_ins.is_empty(),
            Effect::Notify(parcel) => self.notify(node, &parcel),
            Effect::Warn(warning) => info!("warns: {warning}"),
            Effect::Note(Note::Branch(name)) => {
                info!("takes the branch '{name}'");
                *self.history.branches.entry(name).or_default() += 1;
            }
            Effect::Note(Note::Lent { job, loan, rule, lineage, binding }) => {
                self.note_loan(node, loan, (job, rule, lineage, binding))
            }
            Effect::Note(Note::Passing { attempt, free, hoarder, slots }) => {
                self.note_passing(node, attempt, free, hoarder, slots)
            }
            Effect::Note(Note::Team(job, team)) => self.note_team(job, &team),
            Effect::Note(Note::Job { job, generation, step }) => self.note(node, job, generation, step),
        }
    }

    fn take_view(&mut self, node: usize, view: Arc<View>) {
        debug!("has view {}", view.version());
        let directory = &mut self.nodes[node].process.directory;
        directory.pop_if(|last| last.era() == view.era());
        directory.push(view.clone());
        self.nodes[node].view = Some(view.clone());
        self.drop_fetches(node, &view);
        if view.version() > self.members.newest().version() {
            info!("has a new {}", self.show_view(&view));
            self.cue(Cue::View, node);
        }
        self.check_view(node, view);
    }

    fn stand(&mut self, node: usize, standing: Standing) {
        info!("stands as {standing:?}");
        let process = &mut self.nodes[node].process;
        process.is_member = standing == Standing::Member;
        match standing {
            Standing::Waiting(text) => process.waits_for = text,
            Standing::Member => process.waits_for.clear(),
            Standing::Gone => {
                process.exiting = true;
                self.check_farewell(node);
                self.plan(self.now, node, Act::Exit);
            }
        }
    }

    fn note(&mut self, node: usize, job: JobId, generation: u64, step: Step) {
        match &step {
            Step::Admitted { .. } | Step::Captured { .. } | Step::Ended => {
                info!("job {job}/{generation}: {step:?}")
            }
            _ => debug!("job {job}/{generation}: {}", self.show_step(job, &step)),
        }
        match &step {
            Step::Admitted { .. } if self.history.job(job).has_before(generation) => {
                self.cue(Cue::Recovery, node)
            }
            Step::Started { rule, binding, .. } => {
                let hash = binding.iter().flatten().fold(*rule as u64, |hash, value| value.mix_into(hash));
                self.record(&[job.0, hash]);
                self.cue(Cue::Starts(1), node);
            }
            Step::Finished { rule, lineage, binding, made } if !self.crowd.hosts.is_empty() => {
                if let Some(plan) = self.plan_of(job) {
                    self.check_belief(
                        node,
                        job,
                        &Closure::noted(plan, *rule, lineage.as_ref(), binding),
                        made,
                    );
                }
            }
            Step::Captured { .. } => self.cue(Cue::Checkpoint, node),
            // Every voter notes an end, and again when it reads its log after a restart.
            Step::Ended => {
                if self.note_end(node, job, generation) {
                    self.cue(Cue::End, node);
                }
                return;
            }
            _ => {}
        }
        self.stay_until(self.now);
        self.history.note(self.now, node, job, generation, step, self.members.newest());
    }

    fn show_step(&self, job: JobId, step: &Step) -> String {
        let known = self.terminals.iter().position(|terminal| terminal.job == Some(job));
        let only = (self.scenario.jobs.len() == 1).then_some(0);
        let Some(terminal) = known.or(only) else { return format!("{step:?}") };
        let plan = &self.scenario.jobs[terminal].program.plan;
        match step {
            Step::Claimed { names, .. } => format!("records a claim to {}", plan.show_pattern(names)),
            Step::Started { rule, lineage, binding, remake, .. } => {
                let verb = if *remake { "remakes" } else { "starts" };
                format!("{verb} {}", Closure::noted(plan, *rule, lineage.as_ref(), binding))
            }
            Step::Recalled { rule, lineage, binding, .. } => {
                format!("recalls {}", Closure::noted(plan, *rule, lineage.as_ref(), binding))
            }
            Step::Finished { rule, lineage, binding, made } => {
                let published =
                    Output::from(&made[..]).published.map(|text| format!(", which publishes {text}"));
                let closure = Closure::noted(plan, *rule, lineage.as_ref(), binding);
                format!("takes the outcome of {closure}{}", published.unwrap_or_default())
            }
            Step::Made { name, block, .. } => {
                let id = block.stored().map_or(String::new(), |stored| format!(" {stored:?}"));
                let id = id.split(", kind").next().unwrap_or_default();
                format!("has made {} = {}{id}", plan.show(name), Content::from(block))
            }
            _ => format!("{step:?}"),
        }
    }

    /// Members read `position:boot.joined`.
    fn show_view(&self, view: &View) -> String {
        let position = |id: &NodeId| self.positions.get(id).copied().unwrap_or(usize::MAX);
        let lives = |members: &[Member]| {
            let life =
                |member: &Member| format!("{}:{}.{}", position(&member.id), member.boot, member.joined);
            members.iter().map(life).collect::<Vec<_>>().join(" ")
        };
        let roll = view.roll();
        let [learners, leaving] =
            [&roll.learners, &roll.leaving].map(|ids| ids.iter().map(position).collect::<Vec<_>>());
        format!(
            "view {}, era {}: members [{}], voters [{}], learners {learners:?}, leader {}, leaving {leaving:?}",
            roll.version,
            roll.era,
            lives(&roll.members),
            lives(&roll.voters),
            position(&view.leader())
        )
    }
}
