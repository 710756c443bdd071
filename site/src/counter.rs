//! The counter: answering what desks ask. The leader answers from the ledger, once that has what was asked for; an
//! origin tells of its job; any site tells what it remembers.

use std::mem;
use std::sync::Arc;

use ride_access::{Actor, Throttle};
use ride_monitor::config::Settings;
use ride_overlay::{Time, View};

use crate::council::Council;
use crate::desk::{Answer, Ask, Asker};
use crate::ledger::{Command, Entry, Ledger, LibraryCommand, Upload};
use crate::memory::{find_result, not_held};
use crate::message::Message;
use crate::poll::Question;
use crate::{
    AccountReply, Backlog, BlockState, Control, Effect, Explanation, JobId, JobStatus, Reply, Request, Seen,
    Site, codec, rights,
};

/// Past this size of the log and a submission together, it is refused: a snapshot must fit in one message.
const LEDGER_BYTES_MAX: u64 = 512 << 20;

#[derive(Default)]
pub(crate) struct Counter {
    /// What the leader has yet to look at.
    fresh: Vec<(Asker, Ask)>,
    /// What it answers once the ledger has this version, and more if need be.
    waiting: Vec<(Asker, u64, Until)>,
    pub watchers: Vec<(Asker, JobId, Seen)>,
    /// At the leader, so that it counts the guesses at every node.
    pub throttle: Throttle,
}

enum Until {
    Logged(Box<Reply>),
    Admitted(u64),
    Loaded(JobId, String),
    /// The addition with this token has its verdict.
    Judged(JobId, u64),
    Ended(JobId),
    /// The change to the accounts with this number has its verdict.
    Changed(u64),
    Uploaded(Actor, Arc<Upload>),
    /// The asker has no vote and no deposit left.
    Dispensable,
}

impl Counter {
    /// The askers turn to the next leader.
    pub fn stop_leading(&mut self) {
        (self.fresh, self.waiting) = Default::default();
    }
}

impl Site {
    pub(crate) fn answer(&mut self, now: Time, asker: Asker, ask: Ask, out: &mut Vec<Effect>) {
        let Ask::Site(request) = ask else { return self.counter.fresh.push((asker, ask)) };
        let nothing = Answer { rank: 0, reply: Reply::Done };
        let answer = match request {
            Request::Watch { job, seen } => return self.counter.watchers.push((asker, job, seen)),
            Request::Usage(job) => return self.tell_usage(now, asker, job, out),
            Request::Find(find) => return self.inquire(now, asker, find, out),
            Request::Sensors(query) => {
                let query = query.bounded(self.core.view.members().len());
                return self.poll(now, asker, Question::Sensors(query), out);
            }
            Request::Outlook => Answer::last(Reply::Outlook(self.outlook(now).into())),
            Request::Fabric => return self.poll(now, asker, Question::Fabric, out),
            Request::Plan(job) => {
                let memory = self.jobs.get(&job).map(|job| &job.memory).or(self.records.get(&job));
                memory.map_or(nothing, |memory| Answer::last(Reply::Plan(memory.plan.clone())))
            }
            Request::Jobs(only) => {
                let jobs = self.jobs.iter().filter(|(id, _)| only.is_none_or(|only| only == **id));
                let jobs = jobs.filter(|(id, job)| self.core.docket.runs(**id, job.tag().generation));
                Answer { rank: 1, reply: Reply::Jobs(jobs.filter_map(|(_, job)| job.status(now)).collect()) }
            }
            Request::Loaded { job, path, block: Err(cause) } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    self.core.run(now, job, out, |job, env| job.load_failed(env, &path, &cause));
                }
                Answer::last(Reply::Done)
            }
            Request::Get { job, name } => match (self.jobs.get(&job), self.records.get(&job)) {
                (Some(job), _) => job.get(&name),
                (_, Some(record)) => record.get(&name, |_| None),
                _ => nothing,
            },
            Request::Why { job, name } => match (self.jobs.get(&job), self.records.get(&job)) {
                (Some(job), _) => job.why(now, &self.core.view, &name),
                (_, Some(record)) => record.why(&name, &self.core.view, Vec::new(), false),
                _ => nothing,
            },
            Request::Volunteers(_) => self.core.crowd.list(self.core.me()),
            Request::Backlog => {
                let mut backlog = Backlog::new();
                self.jobs.values().for_each(|job| job.add_backlog(&self.core, &mut backlog));
                Answer { rank: 1, reply: Reply::Backlog(backlog) }
            }
            _ => nothing,
        };
        self.reply(asker, answer);
    }

    /// The leader's part.
    pub(crate) fn serve_the_waiting(&mut self, now: Time, out: &mut Vec<Effect>) {
        // Without a majority its ledger may be out of date.
        if !self.core.has_lease || self.council.as_ref().is_none_or(Council::is_handing_over) {
            return;
        }
        for (asker, ask) in mem::take(&mut self.counter.fresh) {
            let (command, until) = match ask {
                Ask::Propose(command) => (Some(command), Until::Logged(Reply::Done.into())),
                Ask::Leave => (None, Until::Dispensable),
                Ask::Clear(request) => {
                    let cleared = |(ledger, actor): (&Ledger, _)| AccountReply::Cleared(ledger.sight(&actor));
                    let judged = self.judge(now, asker, &request).map(cleared).map(Reply::Accounts);
                    let answer =
                        judged.map_or_else(|answer| answer, |reply| Some(Answer::last(reply).into()));
                    answer.into_iter().for_each(|answer| self.reply(asker, *answer));
                    continue;
                }
                Ask::Leader(request) | Ask::Site(request) => match self.consider(now, asker, request) {
                    Ok((command, until)) => (Some(command), until),
                    Err(answer) => {
                        answer.into_iter().for_each(|answer| self.reply(asker, *answer));
                        continue;
                    }
                },
            };
            let index = command.and_then(|command| self.council.as_mut()?.propose(&command));
            self.counter.waiting.push((asker, index.unwrap_or(0), until));
        }
        for (asker, index, until) in mem::take(&mut self.counter.waiting) {
            let Some(ledger) = self.council.as_ref().and_then(Council::ledger) else { return };
            // A follower may have told of a view that this node has yet to apply.
            let view = &self.core.view;
            let reply = match &until {
                _ if view.rank(asker.node).is_none() => continue,
                _ if ledger.head.version < index => None,
                Until::Logged(reply) => Some((**reply).clone()),
                // If it is not there, its node was lost, and it is submitted again.
                Until::Admitted(token) => {
                    ledger.job_of(*token).map_or(Some(lost_upload()), |(job, entry)| admission(job, entry))
                }
                Until::Loaded(job, path) => match ledger.jobs.get(job).filter(|entry| entry.ending.is_none())
                {
                    None => Some(Reply::Done),
                    Some(entry) => {
                        match entry.loads.get(path).and_then(|number| entry.deposits.get(number)) {
                            Some(deposit) => deposit.safe.then_some(Reply::Done),
                            None => Some(lost_upload()),
                        }
                    }
                },
                Until::Judged(job, token) => ledger
                    .jobs
                    .get(job)
                    .map_or(Some(no_job(*job)), |entry| entry.verdict(*token, lost_upload)),
                Until::Changed(number) => Some(ledger.verdict_on_change(*number)),
                Until::Uploaded(actor, upload) => {
                    ledger.verdict_on_upload(actor, upload).map(|reply| reply.unwrap_or_else(lost_upload))
                }
                Until::Ended(job) => {
                    ledger.jobs.get(job).is_none_or(|e| e.ending.is_some()).then_some(Reply::Done)
                }
                Until::Dispensable if !view.is_leaving(asker.node) => continue,
                Until::Dispensable => {
                    let is_seated = view.holds_log(asker.node);
                    if let Some(leaver) =
                        view.member(asker.node).filter(|_| !is_seated && !self.deposits_need(asker.node))
                    {
                        let command = Command::Evict(vec![(leaver.id, leaver.joined)]);
                        self.core.note_branch("a leaver is let go", out);
                        self.council.as_mut().and_then(|council| council.propose(&command));
                        continue;
                    }
                    None
                }
            };
            match reply {
                Some(reply) => self.reply(asker, Answer::last(reply)),
                None => self.counter.waiting.push((asker, index, until)),
            }
        }
    }

    /// Whom a request comes from, if it may be made. The error is the answer.
    fn judge(
        &self,
        now: Time,
        asker: Asker,
        request: &Request,
    ) -> Result<(&Ledger, Actor), Option<Box<Answer>>> {
        let ledger = self.council.as_ref().and_then(Council::ledger).ok_or(None)?;
        let actor = ledger.head.accounts.actor(asker.token, self.core.wall(now)).map_err(Reply::Denied);
        let judged = actor.and_then(|actor| rights::judge(ledger, &actor, request).map(|()| (ledger, actor)));
        judged.map_err(|reply| Some(Answer::last(reply).into()))
    }

    /// What to log for a request. If that is nothing, the error is the answer, unless another will give it.
    fn consider(
        &mut self,
        now: Time,
        asker: Asker,
        request: Request,
    ) -> Result<(Command, Until), Option<Box<Answer>>> {
        let actor = &self.judge(now, asker, &request)?.1;
        let ledger = self.council.as_ref().and_then(Council::ledger).ok_or(None)?;
        let view = &self.core.view;
        let ranked = |rank, reply| Some(Box::new(Answer { rank, reply }));
        let last = |reply| ranked(u8::MAX, reply);
        let entry = |job| ledger.jobs.get(&job).ok_or_else(|| last(no_job(job)));
        let has_room = |what: &str, bytes: Result<usize, _>| match bytes {
            Ok(bytes) if bytes as u64 + ledger.bytes() <= LEDGER_BYTES_MAX => Ok(()),
            _ => Err(last(Reply::Refused(format!(
                "the {what} is too large for the voters' log; `ride clean` makes room there"
            )))),
        };
        match request {
            Request::Add(job, addition) => {
                entry(job)?;
                has_room("addition", codec::encoded_len(&addition))?;
                let until = Until::Judged(job, addition.token);
                Ok((Command::Add(job, addition), until))
            }
            Request::Accounts(request) => {
                let change = self
                    .consider_accounts(now, asker, actor, request)
                    .map_err(|reply| reply.and_then(last))?;
                let until = Until::Changed(change.number);
                Ok((Command::Accounts(change.into()), until))
            }
            Request::Submit(mut submission) => {
                submission.assign_to(actor);
                ledger.judge_queue(actor, &mut submission).map_err(|denial| last(Reply::Denied(denial)))?;
                has_room("job", codec::encoded_len(&submission))?;
                ledger.judge_recipients(&submission).map_err(|cause| last(Reply::Refused(cause)))?;
                ledger
                    .judge_application(actor, &mut submission.terms)
                    .map_err(|denial| last(Reply::Denied(denial)))?;
                let token = submission.token;
                Ok((
                    Command::Submit(JobId(ledger.head.docket.next_job), submission.into()),
                    Until::Admitted(token),
                ))
            }
            Request::Library(request) => {
                let command = ledger.consider_library(actor, request, asker.ask).map_err(last)?;
                let until = match &command {
                    LibraryCommand::Upload(_, actor, upload) => {
                        Until::Uploaded(actor.clone(), upload.clone())
                    }
                    LibraryCommand::Revise(..) => Until::Logged(Reply::Done.into()),
                };
                Ok((Command::Library(command), until))
            }
            Request::Queues => {
                Err(last(Reply::Queues(ledger.overview(actor, self.canvasses.canvasser.as_ref()).into())))
            }
            Request::ChangeQueues(change) => {
                let decree =
                    ledger.judge_change(actor, change).map_err(|denial| last(Reply::Denied(denial)))?;
                Ok((Command::Queues(decree), Until::Logged(Reply::Done.into())))
            }
            Request::Volunteers(request) => Ok((
                Command::Ratings(request.consider(&ledger.head.ratings)?),
                Until::Logged(Reply::Done.into()),
            )),
            Request::Backlog => Err(ranked(1, Reply::Backlog(Backlog::new()))),
            Request::Sensors(_) => Err(ranked(0, Reply::Done)),
            Request::Outlook | Request::Fabric => Err(ranked(0, Reply::Done)),
            Request::Plan(job) => Err(match &entry(job)?.submission {
                Some(submission) => last(Reply::Plan(submission.plan.clone())),
                None => ranked(1, Reply::Refused(format!("no voter remembers the rules of job {job}"))),
            }),
            Request::Kept { job, limit } => {
                let kept = entry(job)?.ending.as_ref().map(|results| results.first_kept(limit));
                Err(last(Reply::Kept(kept.unwrap_or_default())))
            }
            Request::Alerts => Err(last(Reply::Alerts(ledger.head.alarms.recent()))),
            Request::Configuration => Err(last(Reply::Configuration(ledger.head.settings.text.clone()))),
            Request::Configure(text) => {
                let settings = Settings::parse(&text).map_err(|flaw| last(Reply::Refused(flaw)))?;
                Ok((Command::Configure(settings.into()), Until::Logged(Reply::Done.into())))
            }
            Request::Usage(job) => entry(job).and(Err(ranked(0, Reply::Done))),
            Request::Nodes => Err(last(Reply::Nodes(view.clone()))),
            Request::Jobs(only) => {
                let jobs = ledger.jobs.iter().filter(|(id, _)| only.is_none_or(|only| only == **id));
                Err(ranked(1, Reply::Jobs(jobs.map(|(&id, e)| status(view, id, e)).collect())))
            }
            Request::Watch { job, seen } => {
                self.counter.watchers.push((asker, job, seen));
                self.membership.stirred = true;
                Err(None)
            }
            Request::Loaded { job, path, block: Ok(block) } => {
                entry(job)?;
                Ok((Command::Load { job, path: path.clone(), block }, Until::Loaded(job, path)))
            }
            Request::Loaded { job, .. } => {
                let origin = entry(job)?.generation.as_ref().ok_or_else(|| last(Reply::Done))?.origin;
                self.core.outbox.route(origin, Message::Ask(asker, Box::new(Ask::Site(request))));
                Err(None)
            }
            Request::Collected(job) => Ok((Command::Collected(job), Until::Logged(Reply::Done.into()))),
            Request::Control(job, control) => match (control, entry(job)?.ending.is_some()) {
                (Control::Cancel, _) => Ok((Command::Control(job, control), Until::Ended(job))),
                (Control::Close, false)
                    if entry(job)?.submission.as_ref().is_some_and(|job| !job.plan.is_open) =>
                {
                    Err(last(Reply::Refused(format!("job {job} is not open; it ends by itself"))))
                }
                (Control::Close, true) => Err(last(Reply::Done)),
                (_, true) => Err(last(Reply::Refused(format!("job {job} has ended")))),
                (_, false) => Ok((Command::Control(job, control), Until::Logged(Reply::Done.into()))),
            },
            Request::Clean { jobs, all } => {
                for &job in &jobs {
                    entry(job)?
                        .ending
                        .as_ref()
                        .ok_or_else(|| last(Reply::Refused(format!("job {job} has not ended"))))?;
                }
                let is_swept =
                    |e: &Entry| jobs.is_empty() && (actor.administers() || e.terms.user() == actor.user());
                let ended = ledger
                    .jobs
                    .iter()
                    .filter(|(id, e)| e.ending.is_some() && (is_swept(e) || jobs.contains(id)));
                let (removed, spared): (Vec<_>, Vec<_>) =
                    ended.partition(|(_, e)| all || !jobs.is_empty() || e.is_spent());
                let [removed, spared] =
                    [removed, spared].map(|jobs| Vec::from_iter(jobs.into_iter().map(|(id, _)| *id)));
                let command =
                    Command::Clean { jobs: removed.clone(), caches: jobs.is_empty() && actor.administers() };
                Ok((command, Until::Logged(Reply::Cleaned { removed, spared }.into())))
            }
            Request::Get { job, name } => {
                let entry = entry(job)?;
                let results = entry.ending.as_deref();
                let block = results.and_then(|r| {
                    name.resolve(&r.families).iter().find_map(|name| find_result(&r.saves, &r.kept, name))
                });
                let block = block.map(|block| entry.locate(view, block, asker.ask));
                Err(match block.as_ref().and_then(|block| block.stored()) {
                    Some(stored) if view.rank(stored.holder).is_none() => {
                        let holder = stored.holder;
                        last(Reply::Refused(format!(
                            "the block is on node {holder}, which is not in the network now"
                        )))
                    }
                    _ => {
                        block.map_or_else(|| Some(not_held(&name).into()), |block| last(Reply::Block(block)))
                    }
                })
            }
            Request::Find(find) => {
                find.job.map(entry).transpose()?;
                Err(ranked(0, Reply::Done))
            }
            Request::Why { job, name } if !entry(job)?.opened && entry(job)?.ending.is_none() => {
                Err(ranked(1, Reply::Why(Explanation::new(&name, BlockState::Waiting).into())))
            }
            Request::Why { job, name } => {
                let held_by =
                    entry(job)?.ending.as_ref().map_or(Vec::new(), |results| results.holders(&name));
                Err(match held_by.is_empty() {
                    true => ranked(1, Reply::Refused(format!("no node remembers the closures of job {job}"))),
                    false => ranked(
                        1,
                        Reply::Why(Box::new(Explanation {
                            held_by,
                            ..Explanation::new(&name, BlockState::Made)
                        })),
                    ),
                })
            }
        }
    }
}

pub(crate) fn no_job(job: JobId) -> Reply {
    Reply::Refused(format!("there is no job {job}"))
}

fn lost_upload() -> Reply {
    Reply::NoMajority("the uploaded files were lost before they had been copied".to_owned())
}

fn admission(job: JobId, entry: &Entry) -> Option<Reply> {
    match &entry.ending {
        Some(results) if !entry.opened && !entry.cancelled => {
            results.status.remark.clone().map(Reply::Refused)
        }
        Some(_) => Some(Reply::Admitted(job)),
        None => entry.submitted()?.safe.then_some(Reply::Admitted(job)),
    }
}

pub(crate) fn status(view: &View, job: JobId, entry: &Entry) -> JobStatus {
    if let Some(results) = &entry.ending {
        return results.status.clone();
    }
    let remark = entry.awaited_keepers(view).map(|keepers| {
        let keepers = Vec::from_iter(keepers.iter().map(ToString::to_string)).join(" or ");
        format!("it waits for node {keepers}, which has its loaded data")
    });
    let remark = entry.turn.reason.as_ref().map(ToString::to_string).or(remark);
    JobStatus { remark, ..entry.bare_status(job) }
}
