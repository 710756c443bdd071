use ride_overlay::NodeId;
use ride_site::Demand;

use super::*;

const PATIENCE: u64 = 30;

/// A policy, and a batch system that does only what the story tells it to.
struct Story {
    policy: Policy,
    second: u64,
    /// By id, which counts from 1.
    jobs: BTreeMap<u32, (State, Vec<Member>)>,
    backlog: Backlog,
    refusal: Option<&'static str>,
    /// When each allocation was asked for, and of which source.
    asks: Vec<(u64, usize)>,
    cancelled: Vec<String>,
    told: Vec<String>,
}

impl Story {
    fn new(sources: usize, each: usize, max: usize) -> Self {
        let sources = (0..sources).map(|n| Source { name: format!("source {n}"), max: each }).collect();
        Self {
            policy: Policy::new(sources, max, Duration::from_secs(PATIENCE)),
            second: 0,
            jobs: BTreeMap::new(),
            backlog: Backlog::new(),
            refusal: None,
            asks: Vec::new(),
            cancelled: Vec::new(),
            told: Vec::new(),
        }
    }

    fn with_work(max: usize, ready: u64, room: u64) -> Self {
        let mut story = Self::new(1, max, max);
        story.pile(0, Demand::default(), ready, room);
        story
    }

    fn pile(&mut self, digest: u64, demand: Demand, ready: u64, room: u64) {
        self.backlog.insert(digest, Pile { demand, ready, room, ..Pile::default() });
    }

    /// Allocations have four CPUs, and live for a minute.
    fn join(&mut self, id: u32) {
        let lifetime = Some(Duration::from_secs(60));
        let member = Member { slots: 4, lifetime, ..Member::new(NodeId(id.into()), "c", "host") };
        self.jobs.insert(id, (State::Running { cpus: Some(4), said: None }, vec![member]));
    }

    fn set(&mut self, id: u32, state: State) {
        self.jobs.insert(id, (state, Vec::new()));
    }

    /// Returns how many allocations have been asked for.
    fn pass(&mut self, seconds: u64) -> usize {
        for _ in 0..seconds {
            self.second += 1;
            let now = Duration::from_secs(self.second);
            let report = |(id, (state, members)): (u32, _)| Report { id: id.to_string(), state, members };
            let reports = self.jobs.clone().into_iter().map(report).collect();
            self.jobs.retain(|_, (state, _)| !matches!(state, State::Ended(_)));
            for action in self.policy.step(now, Scene { reports, backlog: self.backlog.clone() }) {
                self.act(now, action);
            }
        }
        self.asks.len()
    }

    fn act(&mut self, now: Time, action: Action) {
        match action {
            Action::Tell(line) => self.told.push(line),
            Action::Cancel(id) => {
                self.set(id.parse().unwrap(), State::Ended(Some("cancelled".to_owned())));
                self.cancelled.push(id);
            }
            Action::Ask(source) => {
                self.asks.push((self.second, source));
                let id = self.asks.len() as u32;
                let answer =
                    self.refusal.map_or(Ok((format!("job {id}"), id.to_string())), |why| Err(why.to_owned()));
                if answer.is_ok() {
                    self.set(id, State::Pending { cpus: Some(4), reason: Some("Priority".to_owned()) });
                }
                self.told.push(self.policy.take_answer(now, source, answer));
            }
        }
    }

    fn times_told(&self, text: &str) -> usize {
        self.told.iter().filter(|line| line.contains(text)).count()
    }
}

#[test]
fn nothing_is_asked_while_there_is_room_or_for_work_that_waits_only_a_moment() {
    let mut story = Story::with_work(5, 3, 3);
    assert_eq!(story.pass(10), 0);
    for ready in [9, 0, 9, 0] {
        story.pile(0, Demand::default(), ready, 0);
        assert_eq!(story.pass(1), 0);
    }
}

#[test]
fn pending_allocations_count_by_their_size_and_towards_the_most() {
    let mut story = Story::with_work(5, 10, 1);
    assert_eq!((story.pass(100), story.times_told("is pending: Priority")), (3, 3));
    story.pile(0, Demand::default(), u64::MAX, 0);
    assert_eq!(story.pass(100), 5);
}

#[test]
fn unlike_work_shares_an_allocation() {
    let mut story = Story::with_work(5, 2, 0);
    story.pile(1, Demand { cores: 2, ..Demand::default() }, 3, 0);
    assert_eq!(story.pass(10), 2);
}

#[test]
fn one_that_ends_is_replaced_at_once_while_work_is_left() {
    let mut story = Story::with_work(1, 100, 0);
    story.pass(5);
    story.join(1);
    assert_eq!(story.pass(50), 1);
    story.set(1, State::Ended(None));
    assert_eq!((story.pass(2), story.times_told("failed")), (2, 0));
}

#[test]
fn the_youngest_pending_ones_are_cancelled_once_they_have_long_been_needless() {
    let mut story = Story::with_work(3, 100, 0);
    assert_eq!(story.pass(10), 3);
    story.pile(0, Demand::default(), 2, 0);
    story.pass(PATIENCE - 1);
    assert!(story.cancelled.is_empty());
    assert_eq!((story.pass(10), story.times_told("failed")), (3, 0));
    assert_eq!(story.cancelled, ["2", "3"]);
}

#[test]
fn work_that_fits_no_member_gets_an_allocation_but_no_second_one_that_is_as_useless() {
    let hour = Some(Duration::from_secs(3600));
    for (demand, needs) in [
        (Demand { gpus: 1, ..Demand::default() }, "1 GPU"),
        (Demand { time: hour, ..Demand::default() }, "1h"),
    ] {
        let mut story = Story::with_work(5, 0, 64);
        story.pile(1, demand, 1, 0);
        assert_eq!(story.pass(5), 1);
        story.join(1);
        story.pass(5);
        story.set(1, State::Ended(None));
        assert_eq!((story.pass(100), story.times_told(&format!("needs {needs}"))), (1, 1));
        story.pile(0, Demand::default(), 1, 0);
        assert_eq!(story.pass(5), 2);
    }
}

#[test]
fn refusals_are_told_and_come_ever_further_apart() {
    let mut story = Story::with_work(5, 100, 0);
    story.refusal = Some("no such partition");
    assert_eq!(story.pass(3000), story.times_told("no such partition"));
    let pauses = Vec::from_iter(story.asks.windows(2).map(|pair| pair[1].0 - pair[0].0));
    assert_eq!(pauses, [3, 5, 9, 17, 33, 65, 129, 257, 513, 601, 601, 601]);
}

#[test]
fn after_failures_one_is_tried_at_a_time_until_one_has_worked() {
    let mut story = Story::with_work(3, 100, 0);
    story.pass(5);
    (1..=3).for_each(|id| story.set(id, State::Ended(Some("no ride-node".to_owned()))));
    assert_eq!((story.pass(100), story.times_told("no ride-node; asking again in 2s")), (4, 3));
    story.join(4);
    assert_eq!(story.pass(PROOF_TIME.as_secs() - 1), 5);
    assert_eq!(story.pass(5), 6);
}

#[test]
fn one_that_never_joins_has_failed_whether_it_ends_or_hangs() {
    let mut story = Story::with_work(1, 100, 0);
    story.pass(5);
    story.set(1, State::Ended(None));
    assert_eq!((story.pass(10), story.times_told("no node of it had joined")), (2, 1));
    story.set(2, State::Running { cpus: None, said: Some("Waiting: for the voters".to_owned()) });
    story.pass(ABSENCE_MAX.as_secs() + 2);
    assert_eq!(
        (&story.cancelled[..], story.times_told("Waiting: for the voters; asking again in 4s")),
        (&["2".to_owned()][..], 1)
    );
}

#[test]
fn a_host_that_fails_gives_way_to_the_next() {
    let mut story = Story::new(3, 1, 2);
    story.pile(0, Demand::default(), 100, 0);
    story.pass(2);
    story.set(1, State::Ended(Some("no route".to_owned())));
    story.pass(100);
    assert_eq!(Vec::from_iter(story.asks.iter().map(|(_, source)| *source)), [0, 1, 2]);
}
