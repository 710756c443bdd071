//! Checkers against faults that no planted bug causes. Each test tampers with a world that is otherwise sound.

use std::time::Duration;

use ride_closure::{Binding, MemoryHost};
use ride_site::{AttemptId, Block, Effect, Input, Note, Task};

use super::World;
use crate::check::{Checker, judge};
use crate::code::Content;
use crate::{Program, Scenario};

/// Runs a job to its end, lets `tamper` act as its sites, and gives the checkers that fire.
fn fired(tamper: impl FnOnce(&mut World)) -> Vec<Checker> {
    let text = "A : 'sim large=100' with keep; B = A : 'sim'; () = B : home.'save b';";
    let mut scenario = Scenario::new(1, 2, 1, 1);
    scenario.submit(Program::in_memory(text, MemoryHost::default()).unwrap(), 0, Duration::ZERO);
    let mut world = World::new(&scenario);
    world.run();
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
    Effect::Start(Box::new(Task {
        attempt: AttemptId(attempt),
        job: world.terminals[0].job.unwrap(),
        plan: world.scenario.jobs[0].program.plan.clone(),
        rule: 1,
        binding: Binding::new(),
        try_number: 0,
        alternative: 0,
        inputs: vec![Input::One(input)],
        code_files: [].into(),
        keep_folder: false,
    }))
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
fn freeing_a_kept_block_is_caught() {
    let free = |world: &mut World| {
        let holder = world.nodes.iter().position(|node| !node.store.is_empty()).unwrap();
        let block = *world.nodes[holder].store.keys().next().unwrap();
        world.apply(holder, Effect::Free(block));
    };
    assert_eq!(fired(free), [Checker::Stores]);
}

#[test]
fn freeing_a_block_that_is_being_fetched_is_caught() {
    let race = |world: &mut World| {
        let block = world.hold(0, large()).stored().unwrap().clone();
        world.apply(1, Effect::Fetch(block.clone()));
        world.apply(0, Effect::Free(block.id));
    };
    assert_eq!(fired(race), [Checker::Stores]);
}

#[test]
fn starting_without_an_input_in_the_store_is_caught() {
    let start = |world: &mut World| {
        let block = world.hold(0, large());
        world.apply(0, Effect::Free(block.stored().unwrap().id));
        world.apply(1, start_b(world, 100, block));
    };
    assert_eq!(fired(start), [Checker::Unique, Checker::Stores]);
}

#[test]
fn running_more_closures_than_slots_is_caught() {
    let crowd = |world: &mut World| {
        (100..102).for_each(|attempt| world.apply(0, start_b(world, attempt, Block::inline(b"1"))));
    };
    assert_eq!(fired(crowd), [Checker::Unique, Checker::Slots]);
}

#[test]
fn an_input_that_was_never_made_is_caught() {
    let forge = |world: &mut World| {
        let (job, inputs) = (world.terminals[0].job.unwrap(), vec![Input::One(Block::inline(b"forged"))]);
        world.apply(0, Effect::Note(Note::Started { job, rule: 1, binding: Binding::new(), inputs }));
    };
    assert!(fired(forge).contains(&Checker::Inputs));
}

#[test]
fn a_wrong_save_is_caught() {
    assert_eq!(
        fired(|world| world.terminals[0].saves[0].block = Block::inline(b"wrong")),
        [Checker::Results]
    );
}
