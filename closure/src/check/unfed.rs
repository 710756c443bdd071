//! The errors for an input that nothing can make.

use super::makers::Maker;
use super::pattern;
use crate::diagnostic::{Problem, closest, count};
use crate::lower::Lowered;
use crate::source::Span;
use crate::{Plan, Role, Template, Value};

/// For an input that matches only names of a loop that it does not stand in.
pub fn lasts_one_round(plan: &Plan, input: &Template, span: Span, maker: &Maker) -> Problem {
    let name = plan.show_pattern(&pattern(input));
    Problem::new(span, format!("`{name}` lasts one round of its loop, so it cannot be read here"))
        .related(maker.span, "made only inside the loop")
        .help("give it a first value above the loop; it is then carried, and has its last value below")
}

/// For an input of a condition, or of a closure that makes the same name, which nothing above the loop makes.
pub fn has_no_first_value(plan: &Plan, input: &Template, span: Span, maker: &Maker) -> Problem {
    let name = plan.show_pattern(&pattern(input));
    Problem::new(span, format!("`{name}` has no value at the start of the first round"))
        .related(maker.span, "made only inside the loop")
        .help("make it above the loop too, so that it is carried")
}

pub fn is_unlinked(plan: &Plan, input: &Template, span: Span, unlink: Span) -> Problem {
    let name = plan.show_pattern(&pattern(input));
    Problem::new(span, format!("`{name}` is unlinked, and these statements do not make it again"))
        .related(unlink, "among its statements the name is new")
        .help("to read the old block, link it to another name outside the string, or do not unlink it")
}

/// The error for an input that no result could match.
pub fn nothing_makes(lowered: &Lowered, input: &Template, span: Span) -> Problem {
    let Lowered { plan, places, is_publication, .. } = lowered;
    let name_of = |template: &Template| plan.families[template.family.0 as usize].as_str();
    let family = name_of(input);
    if let Role::Result(_) = plan.role(input.family) {
        return Problem::new(
            span,
            format!("the publisher did not write `{family}`, and nothing here makes it"),
        );
    }
    let results = || {
        let rules = plan.rules.iter().zip(places);
        rules.flat_map(|(rule, places)| {
            rule.results.iter().map(|result| &result.template).zip(&places.results)
        })
    };
    let length = input.segments.len();
    let kin = results().filter(|(result, _)| result.family == input.family);
    let Some((nearest, &place)) = kin.min_by_key(|(result, _)| result.segments.len().abs_diff(length)) else {
        return Problem::new(span, format!("nothing makes `{family}`"))
            .suggest(family, results().map(|(result, _)| name_of(result)))
            .maybe_help(
                is_publication.then(|| "a family that starts with `_` is private to one text".to_owned()),
            )
            .help(format!(
                "add a statement that makes it; a file is read with `{family} : home.'load PATH';`"
            ));
    };

    let made = nearest.segments.len();
    if made != length {
        let help = match made.checked_sub(length) {
            Some(more) => format!(
                "add `{}` to gather the blocks, or a variable for one closure each",
                ".*".repeat(more)
            ),
            None => "names with different numbers of segments never match".to_owned(),
        };
        return Problem::new(span, format!("nothing makes `{family}` with {}", count(length, "segment")))
            .related(place, format!("this has {}", count(made, "segment")))
            .help(help);
    }

    let wanted = pattern(input);
    let similar = wanted.segments.iter().enumerate().find_map(|(position, value)| {
        let Some(Value::Text(text)) = value else { return None };
        let kin =
            results().filter(|(result, _)| result.family == input.family && result.segments.len() == length);
        let texts: Vec<_> = kin
            .filter_map(|(result, _)| Some(pattern(result).segments[position].as_ref()?.to_string()))
            .collect();
        closest(text, texts.iter().map(String::as_str))
            .map(|other| format!("did you mean `{}`?", Value::text(other).quoted()))
    });
    Problem::new(span, format!("nothing makes `{}`", plan.show_pattern(&wanted)))
        .related(place, "this is of the same family, but cannot match")
        .maybe_help(similar)
        .help("constant segments must be equal, and arithmetic never gives text")
}
