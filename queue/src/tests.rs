use std::collections::BTreeMap;
use std::time::Duration;

use ride_access::{Actor, Owner, Role};
use ride_overlay::{Member, NodeId};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn queue(name: &str, parent: Option<&str>, quotas: &[(Quota, u32)]) -> Queue {
    let (name, parent) = (name.to_owned(), parent.map(str::to_owned));
    Queue { name, parent, quotas: quotas.iter().copied().collect(), ..Queue::default() }
}

fn queues<const N: usize>(all: [Queue; N]) -> Queues {
    let default = all.first().map(|queue| queue.name.clone());
    Queues { by_name: all.map(|queue| (queue.name.clone(), queue)).into(), default, ..Queues::default() }
}

fn users(names: &[&str]) -> People {
    People { users: names.iter().map(|&name| name.to_owned()).collect(), ..People::default() }
}

fn account(user: &str) -> Actor {
    Actor::Account(Owner { user: user.to_owned(), organisation: None }, Role::User)
}

/// Jobs 0, 1 and so on, of these users and with these priorities.
fn applicants<'a>(jobs: &[(&'a str, i32)]) -> Vec<Applicant<'a>> {
    let applicant = |(job, &(user, priority))| Applicant { job, user, priority, ..Applicant::default() };
    (0..).zip(jobs).map(applicant).collect()
}

fn order(regime: &Regime, queues: &Queues, applicants: &[Applicant<'_>]) -> Vec<usize> {
    regime.order(applicants, &regime.line_up(queues, applicants))
}

fn placed(queues: &Queues, applicants: &[Applicant<'_>]) -> Vec<bool> {
    Regime::default().line_up(queues, applicants).iter().map(|job| job.reason.is_none()).collect()
}

fn one_at_a_time(policy: PolicyName) -> Queues {
    queues([Queue { policy: Some(policy), ..queue("q", None, &[(Quota::RunningJobs, 1)]) }])
}

#[test]
fn fair_share_takes_users_in_turn_and_first_come_by_arrival() {
    let jobs = applicants(&[("a", 0), ("a", 0), ("a", 0), ("b", 0), ("b", 0)]);
    assert_eq!(order(&Regime::default(), &one_at_a_time(PolicyName::FairShare), &jobs), [0, 3, 1, 4, 2]);
    assert_eq!(order(&Regime::default(), &one_at_a_time(PolicyName::FirstCome), &jobs), [0, 1, 2, 3, 4]);
}

#[test]
fn usage_puts_a_user_back_until_it_has_faded() {
    let (queues, jobs) = (one_at_a_time(PolicyName::FairShare), applicants(&[("a", 0), ("b", 0)]));
    let mut regime = Regime::default();
    regime.usage.fade(SECOND, SECOND * 8);
    regime.usage.add("a", SECOND * 100);
    (2..10).for_each(|second| regime.usage.fade(SECOND * second, SECOND * 8));
    assert_eq!(regime.usage.of("a").as_secs_f64().round(), 50.0);
    regime.usage.add("b", SECOND * 49);
    assert_eq!(order(&regime, &queues, &jobs), [1, 0]);
    regime.usage.fade(SECOND * 1000, SECOND * 8);
    assert_eq!((order(&regime, &queues, &jobs), regime.usage.all().count()), (vec![0, 1], 0));
}

#[test]
fn a_user_reorders_its_own_jobs_and_only_an_operator_puts_one_before_others() {
    for policy in [PolicyName::FairShare, PolicyName::FirstCome] {
        let mut jobs = applicants(&[("a", 0), ("b", 0), ("a", 9), ("c", -1), ("d", 0)]);
        let order_of = |jobs: &[_]| order(&Regime::default(), &one_at_a_time(policy), jobs);
        let own = if policy == PolicyName::FirstCome { [1, 2, 0, 4, 3] } else { [1, 2, 4, 0, 3] };
        assert_eq!(order_of(&jobs), own);
        jobs[2].ceiling = 9;
        assert_eq!(order_of(&jobs)[0], 2);
    }
}

#[test]
fn a_parents_quota_counts_its_childrens_jobs_and_a_place_is_kept() {
    let child = queue("child", Some("top"), &[(Quota::RunningJobsPerUser, 1)]);
    let queues = queues([queue("top", None, &[(Quota::RunningJobs, 3)]), child]);
    let mut jobs = applicants(&[("a", 0), ("a", 0), ("b", 0), ("a", 0), ("a", 0)]);
    jobs[..3].iter_mut().for_each(|job| job.queue = Some("child"));
    assert_eq!(placed(&queues, &jobs), [true, false, true, true, false]);
    jobs[1..].iter_mut().for_each(|job| job.has_place = true);
    assert_eq!(placed(&queues, &jobs), [false, true, true, true, true]);
}

#[test]
fn a_child_has_no_node_and_no_submitter_that_its_parent_lacks() {
    let nodes = |hosts: &[&str]| Some(NodeSet { hosts: users(hosts).users, ..NodeSet::default() });
    let top =
        Queue { nodes: nodes(&["1", "2"]), submitters: Some(users(&["a", "b"])), ..queue("top", None, &[]) };
    let child = Queue {
        nodes: nodes(&["2", "3"]),
        submitters: Some(users(&["b", "c"])),
        ..queue("child", Some("top"), &[])
    };
    let mut queues =
        queues([Queue { operators: users(&["o"]), ..top }, Queue { operators: users(&["a"]), ..child }]);
    let member = |host| Member::new(NodeId(0), "c", host);
    assert_eq!(["1", "2", "3"].map(|host| queues.has_node("child", &member(host))), [false, true, false]);
    let is_open = |user| queues.choose(Some("child"), &account(user)).is_ok();
    assert_eq!(["a", "b", "c", "o", "x"].map(is_open), [true, true, false, true, false]);
    assert_eq!(
        ["1", "2", "3"].map(|host| queues.may_block(&member(host), &account("a"))),
        [false, true, false]
    );
    queues.by_name.insert("other".to_owned(), queue("other", None, &[]));
    assert!(!queues.may_block(&member("2"), &account("o")));
}

#[test]
fn a_node_keeps_to_the_shares_however_few_its_slots_and_many_a_users_jobs() {
    let top = Queue { shares: [("a".to_owned(), 3)].into(), ..queue("q", None, &[]) };
    let jobs = applicants(&[("a", 0), ("b", 0), ("b", 0), ("b", 0)]);
    let allotments = Regime::default().line_up(&queues([top]), &jobs);
    for slots in [1, 2, 3, 8] {
        let (mut shares, mut running, mut starts) = (Shares::default(), Vec::new(), [0_u32; 4]);
        for step in 0..400 * slots {
            running.drain(..running.len().saturating_sub(slots as usize - 1));
            let held = |job| running.iter().filter(|&&other| other == job).count() as u32;
            let ranks = || (0..).zip(allotments.iter().map(|allotment| &allotment.rank));
            shares.follow(SECOND * step, ranks().map(|(job, rank)| (rank, held(job))));
            let bid = |(job, rank)| Bid {
                job,
                rank,
                width: 1,
                slots: held(job),
                slot_time: SECOND * starts[job as usize],
            };
            let job = shares.choose(slots, &Vec::from_iter(ranks().map(bid))).unwrap();
            running.push(job);
            starts[job as usize] += 1;
            let held = |job| running.iter().filter(|&&other| other == job).count() as u32;
            shares.follow(SECOND * step, ranks().map(|(job, rank)| (rank, held(job))));
        }
        assert!(starts[0].abs_diff(300 * slots) <= 2 * slots, "{starts:?} on {slots} slots");
        assert!(starts[1].abs_diff(starts[3]) <= 1, "{starts:?} on {slots} slots");
    }
}

/// One user's jobs under a quota of four slots, with their stakes by job and node. Gives the permits that change.
fn ruled(stakes: &[(u64, u64, Stake)]) -> Vec<(u64, u64, u32)> {
    let queues = queues([queue("q", None, &[(Quota::SlotsPerUser, 4)])]);
    let allotments = Regime::default().line_up(&queues, &applicants(&[("a", 0), ("a", 0)]));
    let lineup =
        Lineup { jobs: (0..).zip(allotments.into_iter().map(Into::into)).collect(), ..Lineup::default() };
    let mut jobs = BTreeMap::<_, Activity>::new();
    for &(job, node, stake) in stakes {
        let activity = jobs.entry(job).or_default();
        activity.stakes.push((NodeId(node), stake));
        activity.recent += SECOND * stake.used;
    }
    let permits = Turnout { jobs, ..Turnout::default() }.rule(&lineup).permits;
    permits.into_iter().map(|((node, job), permits)| (job, node.0, permits)).collect()
}

/// On an otherwise idle node of four slots, with much work.
fn eager(permits: u32, used: u32) -> Stake {
    Stake { permits, used, at_once: 4, in_time: 4, width: 1, reach: 4 }
}

#[test]
fn permits_stay_where_they_are_used_and_go_where_a_slot_is_free() {
    assert_eq!(ruled(&[(0, 1, eager(0, 0)), (0, 2, eager(0, 0))]), [(0, 1, 2), (0, 2, 2)]);
    assert_eq!(ruled(&[(0, 1, eager(0, 0)), (0, 2, eager(4, 4))]), []);
    let crowded = Stake { at_once: 0, reach: 0, ..eager(4, 0) };
    assert_eq!(ruled(&[(0, 1, crowded)]), []);
    assert_eq!(ruled(&[(0, 1, crowded), (0, 2, eager(0, 0))]), [(0, 1, 0)]);
}

#[test]
fn permits_are_given_again_only_once_their_closures_have_ended() {
    assert_eq!(ruled(&[(0, 1, eager(4, 4)), (1, 2, eager(0, 0))]), [(0, 1, 2)]);
    assert_eq!(ruled(&[(0, 1, eager(2, 3)), (1, 2, eager(0, 0))]), [(1, 2, 1)]);
    // The quota has been lowered.
    assert_eq!(ruled(&[(0, 1, eager(0, 4)), (0, 2, eager(0, 1))]), []);
}

#[test]
fn a_wide_closure_gets_its_permits_beside_a_stream_of_narrow_ones() {
    let wide = Stake { width: 4, ..eager(0, 0) };
    assert_eq!(ruled(&[(0, 1, eager(4, 4)), (1, 2, wide)]), [(0, 1, 0)]);
    assert_eq!(ruled(&[(0, 1, eager(4, 4)), (0, 2, wide)]), [(0, 1, 0)]);
}
