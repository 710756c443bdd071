//! The tantivy query that matches the cards of one job that a search does.

use std::ops::Bound::Included;

use ride_closure::{Clause, TextField, Within};
use tantivy::Term;
use tantivy::query::{
    AllQuery, BooleanQuery, EmptyQuery, FastFieldRangeQuery, InvertedIndexRangeQuery, Occur, PhraseQuery,
    Query, RegexPhraseQuery, TermQuery,
};
use tantivy::schema::{Field, IndexRecordOption};

use super::schema::{LABEL, NAME, SIZE, TAG, Tag};

pub fn query(clause: &Clause, job: u64) -> Box<dyn Query> {
    let each = |parts: &[Clause]| parts.iter().map(|part| query(part, job)).collect();
    match clause {
        Clause::All(parts) if parts.is_empty() => Box::new(AllQuery),
        Clause::All(parts) => Box::new(BooleanQuery::intersection(each(parts))),
        Clause::Any(parts) => Box::new(BooleanQuery::union(each(parts))),
        Clause::Not(part) => Box::new(BooleanQuery::new(vec![
            (Occur::Must, Box::new(AllQuery)),
            (Occur::MustNot, query(part, job)),
        ])),
        Clause::Words { within: Within::Labels, words, .. } if words == &[""] => tagged(Tag::Labelled),
        Clause::Words { within: Within::Labels, words, prefix } => row(LABEL, words, *prefix),
        Clause::Words { within: Within::Name, words, prefix } => row(NAME, words, *prefix),
        Clause::Words { within: Within::Either, words, prefix } => {
            Box::new(BooleanQuery::union(vec![row(LABEL, words, *prefix), row(NAME, words, *prefix)]))
        }
        Clause::Dotted(word) => tagged(Tag::Dotted(word)),
        Clause::Name { family, segments } => {
            let known = segments.iter().enumerate();
            let known = known.filter_map(|(position, value)| Some(Tag::Segment(position, value.as_ref()?)));
            let family = family.iter().map(|family| Tag::Text(TextField::Family, family));
            let tags = known.chain(family).chain([Tag::Segments(segments.len())]);
            Box::new(BooleanQuery::intersection(tags.map(tagged).collect()))
        }
        Clause::Text { field, text, prefix: false } => tagged(Tag::Text(*field, text)),
        Clause::Text { field, text, prefix: true } => beginning(TAG, &Tag::Text(*field, text).text()),
        Clause::Size(range) if range.is_empty() => Box::new(EmptyQuery),
        Clause::Size(range) => {
            let bound = |size: &u64| Included(Term::from_field_u64(SIZE, *size));
            Box::new(FastFieldRangeQuery::new(bound(range.start()), bound(range.end())))
        }
        Clause::Job(range) if range.contains(&job) => Box::new(AllQuery),
        Clause::Job(_) => Box::new(EmptyQuery),
        Clause::State(state) => tagged(Tag::State(*state)),
    }
}

fn tagged(tag: Tag<'_>) -> Box<dyn Query> {
    whole(TAG, &tag.text())
}

fn whole(field: Field, text: &str) -> Box<dyn Query> {
    Box::new(TermQuery::new(Term::from_field_text(field, text), IndexRecordOption::Basic))
}

fn beginning(field: Field, text: &str) -> Box<dyn Query> {
    let bound = |text: &str| Included(Term::from_field_text(field, text));
    Box::new(InvertedIndexRangeQuery::new(bound(text), bound(&format!("{text}{}", char::MAX))))
}

fn row(field: Field, words: &[String], prefix: bool) -> Box<dyn Query> {
    match (words, prefix) {
        ([], _) => Box::new(EmptyQuery),
        ([word], false) => whole(field, word),
        ([word], true) => beginning(field, word),
        (_, false) => {
            Box::new(PhraseQuery::new(words.iter().map(|word| Term::from_field_text(field, word)).collect()))
        }
        // Tantivy's query for a phrase with a prefix tries each word that has it on each document. Words have no
        // sign that a regular expression would read.
        ([first @ .., last], true) => {
            let mut query = RegexPhraseQuery::new(field, [first, &[format!("{last}.*")]].concat());
            query.set_max_expansions(u32::MAX);
            Box::new(query)
        }
    }
}
