use fastrand::Rng;
use ride_watch::fold::{draft_model, fold, unfold};

use crate::experiment;
use crate::model::{EVENTS, departure};

fn folded(text: &str) -> String {
    fold(text.split_whitespace()).to_string()
}

fn unfolded(text: &str) -> Result<Vec<String>, String> {
    let mut events = Vec::new();
    let keep = |event: &str| {
        events.push(event.to_owned());
        Ok::<_, ()>(())
    };
    unfold(text, keep)?.unwrap();
    Ok(events)
}

/// With repeats inside repeats, some of them broken off.
fn sequence(rng: &mut Rng, kinds: usize, depth: u32) -> Vec<usize> {
    if depth == 0 {
        return vec![rng.usize(..kinds)];
    }
    let mut events = Vec::new();
    for _ in 0..rng.usize(1..4) {
        let (depth, count) = (rng.u32(..depth), rng.usize(1..5));
        let body = sequence(rng, kinds, depth);
        let rest = if rng.bool() { rng.usize(..body.len()) } else { 0 };
        events.extend(body.iter().cycle().take(count * body.len() + rest));
    }
    events
}

#[test]
fn repeats_are_folded_inside_repeats() {
    assert_eq!(folded("a b c b c b c d b c b c b c d"), "a ((b c)^3 d)^2");
    assert_eq!(folded("a a a b a a a b c"), "(a^3 b)^2 c");
    assert_eq!(folded("a b c"), "a b c");
    assert_eq!(folded(""), "");
    let round = String::from_iter((0..500).map(|n| format!("e{n} ")));
    assert_eq!(folded(&format!("x {}", round.repeat(7))), format!("x ({})^7", round.trim()));
}

#[test]
fn unfolding_gives_any_input_back() {
    let names = ["a", "b", "(", ")^2", "c^3", "\\", "é+", "7"];
    for seed in 0..2000 {
        let events = sequence(&mut Rng::with_seed(seed), 2 + seed as usize % 7, 1 + seed as u32 % 5);
        let events = Vec::from_iter(events.into_iter().map(|event| names[event]));
        let text = fold(events.iter().copied()).to_string();
        assert_eq!(unfolded(&text).unwrap(), events, "seed {seed}: {text}");
    }
}

#[test]
fn whole_rounds_of_one_body_fold_to_no_more_than_a_few_bodies() {
    for seed in 0..300 {
        let body = String::from_iter(
            sequence(&mut Rng::with_seed(seed), 4, 3).iter().map(|event| format!("e{event} ")),
        );
        let text = folded(&body.repeat(50));
        assert!(text.matches('e').count() <= 4 * body.matches('e').count(), "seed {seed}: {text}");
    }
}

#[test]
fn a_draft_model_accepts_the_run_that_it_was_made_of() {
    assert_eq!(draft_model("A B C B C A B C B C B C".split(' ')).unwrap(), "model = (A (B C)+)+;");
    assert_eq!(draft_model("S A A A L A A L A L E".split(' ')).unwrap(), "model = S (A+ L)+ E;");
    assert_eq!(draft_model(["A", "b.c"]), Err("b.c"));
    for seed in 0..200 {
        let run = sequence(&mut Rng::with_seed(seed), 3, 3);
        let draft = draft_model(run.iter().map(|&event| ["A", "B", "C"][event])).unwrap();
        assert_eq!(departure(&experiment(&format!("{EVENTS}{draft}")), &run), None, "seed {seed}: {draft}");
    }
}

#[test]
fn text_that_is_no_fold_is_refused_with_its_place() {
    assert_eq!(unfolded("a (b c").unwrap_err(), "at character 7: a `)` is missing");
    for text in ["a)", "^2", "a^", "a^-1", "a^99999999999999999999", "a\\b", &"(".repeat(100_000)] {
        assert!(unfolded(text).is_err(), "{text:.20}");
    }
}
