//! Checkers against faults that no planted bug causes. Each test tampers with a world that is otherwise sound.

use std::sync::Arc;
use std::time::Duration;

use ride_closure::{Binding, MemoryHost};
use ride_overlay::{NodeId, View};
use ride_site::{AttemptId, Block, Book, Effect, Input, JobId, Note, Reply, RequestId, Step, Task};

use super::terminal::Listing;
use super::{Phase, World};
use crate::check::{Checker, judge};
use crate::code::Content;
use crate::{Program, Scenario};

/// Runs a job to its end, lets `tamper` act as its sites, and gives the checkers that fire.
fn fired(tamper: impl FnOnce(&mut World)) -> Vec<Checker> {
    let text = "A : 'sim large=100' with keep; B = A : 'sim'; () = B : home.'save b';";
    let mut scenario = Scenario::new(1, 2, 1, 1);
    let program = Program::in_memory(text, MemoryHost::default()).unwrap();
    scenario.submit(program, 0, Duration::ZERO).searches = vec![Duration::from_millis(8)];
    let mut world = World::new(&scenario);
    while !world.terminals[0].is_served() && !world.phase.is_over() && world.step() {}
    assert!(matches!(world.phase, Phase::Storm | Phase::Calm));
    tamper(&mut world);
    world.run();
    let mut found = std::mem::take(&mut world.violations);
    judge(&world, &mut found);
    let mut checkers: Vec<_> = found.0.iter().map(|violation| violation.checker).collect();
    checkers.sort();
    checkers.dedup();
    checkers
}

fn large() -> Content {
    Content::Large { size: 5000, digest: [7; 32] }
}

fn start_b(world: &World, attempt: u64, input: Block) -> Effect {
    Effect::Start(vec![Task {
        attempt: AttemptId(attempt),
        job: world.terminals[0].job.unwrap(),
        plan: world.scenario.jobs[0].program.plan.clone(),
        rule: 1,
        lineage: 0,
        binding: Binding::new(),
        try_number: 0,
        code: 0,
        berth: ride_site::Berth { cores: 1, ..Default::default() }.into(),
        alternative: 0,
        inputs: vec![Input::One(input)],
        code_files: [].into(),
        keep_folder: false,
        is_measured: false,
        is_confined: false,
        limit: None,
        team: None,
    }])
}

#[test]
fn a_sound_world_passes() {
    assert_eq!(fired(|_| {}), []);
}

#[test]
fn a_block_that_is_never_freed_is_caught() {
    assert_eq!(fired(|world| drop(world.hold(1, large()))), [Checker::Stores]);
}

#[test]
fn a_book_that_is_never_removed_is_caught() {
    let book = Book::Receipts(JobId(77), 0);
    assert_eq!(fired(|world| world.apply(1, Effect::Append { book, bytes: vec![1] })), [Checker::Stores]);
}

#[test]
fn losing_a_kept_block_is_caught() {
    let lose = |world: &mut World| world.nodes.iter_mut().for_each(|node| node.disk.blocks.clear());
    assert_eq!(fired(lose), [Checker::Durable]);
}

#[test]
fn starting_without_an_input_in_the_store_is_caught() {
    let start = |world: &mut World| {
        let block = world.hold(0, large());
        world.apply(0, Effect::Free(block.stored().unwrap().id));
        world.apply(1, start_b(world, 100, block));
    };
    assert_eq!(fired(start), [Checker::Stores]);
}

#[test]
fn running_more_closures_than_slots_is_caught() {
    let crowd = |world: &mut World| {
        (100..102).for_each(|attempt| world.apply(0, start_b(world, attempt, Block::inline(b"1"))));
    };
    assert_eq!(fired(crowd), [Checker::Unique, Checker::Reruns, Checker::Usage, Checker::Slots]);
}

#[test]
fn a_berth_with_what_the_node_lacks_is_caught() {
    let misplace = |world: &mut World| {
        let Effect::Start(mut tasks) = start_b(world, 100, Block::inline(b"1")) else { unreachable!() };
        tasks[0].berth = Arc::new(ride_site::Berth { cores: 1, devices: vec![0], ..Default::default() });
        world.apply(0, Effect::Start(tasks));
    };
    assert!(fired(misplace).contains(&Checker::Slots));
}

#[test]
fn an_input_that_was_never_made_is_caught() {
    let forge = |world: &mut World| {
        let (job, inputs) = (world.terminals[0].job.unwrap(), vec![Input::One(Block::inline(b"forged"))]);
        let generation = world.history.job(job).ending.as_ref().unwrap().generation;
        let step = Step::Started { rule: 1, lineage: None, binding: Binding::new(), inputs, remake: false };
        world.apply(0, Effect::Note(Note::Job { job, generation, step }));
    };
    assert!(fired(forge).contains(&Checker::Inputs));
}

#[test]
fn a_wrong_save_is_caught() {
    let forge = |world: &mut World| world.terminals[0].saves[0].block = Block::inline(b"wrong");
    assert_eq!(fired(forge), [Checker::History]);
}

#[test]
fn a_search_that_misses_a_name_is_caught() {
    let forge = |world: &mut World| {
        let (asked_at, answered_at) = (world.now, world.now);
        world.terminals[0].listings.push(Listing { asked_at, answered_at, found: Default::default() });
    };
    assert_eq!(fired(forge), [Checker::Found]);
}

#[test]
fn two_views_of_one_version_are_caught() {
    let fork = |world: &mut World| {
        let mut roll = world.members.newest().roll().clone();
        roll.learners.push(NodeId(5));
        world.apply(1, Effect::View(Arc::new(View::from(roll))));
    };
    assert_eq!(fired(fork), [Checker::Views]);
}

#[test]
fn an_answer_to_no_request_is_caught() {
    let answer = |world: &mut World| world.apply(0, Effect::Reply { id: RequestId(0), reply: Reply::Done });
    assert_eq!(fired(answer), [Checker::Driver]);
}
