//! The names and the bytes that events and their picks get.

use ride_watch::{Course, Made, Order};

use crate::experiment;

const EVENTS: &str = "event _Array.k.r = written '$r.bin'; event _Log.n.r = line '$r';";

/// Each word of the run is `a` or `l`, a value for `r`, and a mark, which is `?` if its order is unknown. It is also the event's content.
fn picks(pick: &str, run: &str) -> String {
    let experiment = experiment(&format!("{EVENTS} event {pick};"));
    let mut course = Course::new(&experiment);
    for word in run.split(' ') {
        course.see(
            usize::from(word.starts_with('l')),
            &vec![("r".to_owned(), word[1..2].to_owned())],
            "",
            Some(word),
            if word.ends_with('?') { Order::Unknown } else { Order::Known },
        );
    }
    course.end(false);
    let show = |Made { segments, content, .. }: &Made<&str>| {
        format!(
            "{}={}",
            Vec::from_iter(segments.iter().map(ToString::to_string)).join("."),
            content.unwrap_or("skipped")
        )
    };
    Vec::from_iter(course.blocks.iter().map(show)).join(" ")
}

#[test]
fn previous_takes_the_last_one_before_each_trigger() {
    assert_eq!(
        picks("P.n = previous _Array on _Log", "l0 a0x a0y l0 l0 a0z l0"),
        "0=skipped 1=a0y 2=a0y 3=a0z"
    );
    assert_eq!(picks("P.n = previous _Array on _Array", "a0x a0y a0z"), "0=skipped 1=a0x 2=a0y");
}

#[test]
fn next_takes_the_first_one_after_each_trigger() {
    assert_eq!(picks("P.n = next _Array on _Log", "a0x l0 l0 a0y a0z l0"), "0=a0y 1=a0y 2=skipped");
}

#[test]
fn every_takes_each_nth_and_keeps_its_number() {
    assert_eq!(picks("P.k = every 3 _Array", "a0a a0b l0 a0c a0d a0e a0f a0g"), "2=a0c 5=a0f");
}

#[test]
fn a_variable_in_both_events_pairs_only_those_that_agree() {
    assert_eq!(
        picks("P.n.r.k = previous _Array.k.r on _Log.n.r", "a1x a2y l1 l2 l3"),
        "0.1.0=a1x 1.2.1=a2y 2.3.1000000000000000002=skipped"
    );
}

#[test]
fn a_skip_is_passed_on_to_the_picks_that_it_would_trigger() {
    assert_eq!(
        picks("_P.n = previous _Array on _Log; event Q.n = next _Array on _P", "l0 a0x l0 a0y"),
        "0=skipped 1=a0y"
    );
}

#[test]
fn in_an_unknown_order_only_a_variable_that_is_unique_pairs_events() {
    assert_eq!(picks("P.n = previous _Array on _Log", "a1? a2? l1? l2"), "0=skipped 1=a2?");
    assert_eq!(picks("P.n = previous _Array.k.r on _Log.n.r", "a1? a2? a2? l1? l2?"), "0=a1? 1=skipped");
}

#[test]
fn a_misfit_after_an_event_in_an_unsure_place_is_no_departure() {
    for (model, run) in [("(_Array+ _Log)+", [0, 1, 1]), ("(_Log* _Array)+", [0, 0, 1])] {
        for order in [Order::Known, Order::Close, Order::Unknown] {
            let experiment = experiment(&format!("{EVENTS} model = {model};"));
            let mut course = Course::new(&experiment);
            for (event, order) in run.into_iter().zip([Order::Known, order, Order::Known]) {
                course.see(event, &vec![("r".to_owned(), "0".to_owned())], "", Some(()), order);
            }
            course.end(false);
            let is_sure = order == Order::Known;
            assert_eq!(
                (course.departure.is_some(), course.troubles.is_empty()),
                (is_sure, is_sure),
                "{model}"
            );
        }
    }
}

#[test]
fn a_misfit_is_a_departure_again_once_two_events_in_sure_places_have_fitted() {
    for (run, departs) in [(&[0, 1, 1][..], false), (&[0, 1, 0, 0], true)] {
        let experiment = experiment(&format!("{EVENTS} model = (_Array _Log)+;"));
        let mut course = Course::new(&experiment);
        for (at, &event) in run.iter().enumerate() {
            let order = if at == 0 { Order::Close } else { Order::Known };
            course.see(event, &vec![("r".to_owned(), "0".to_owned())], "", Some(()), order);
        }
        assert_eq!((course.departure.is_some(), course.troubles.is_empty()), (departs, departs));
    }
}
