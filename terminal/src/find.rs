//! `find`: searching the names and labels of blocks, and the closures that wait.

use std::collections::BTreeSet;

use ride_closure::{Card, Search, SearchError};
use ride_site::{Find, Found, JobId, PLAIN_NAMES_MAX, Reply, Request};
use serde::Serialize;

use crate::args::{FindArgs, Place};
use crate::contact::Contact;
use crate::error::{Error, Exit, Result};
use crate::output::{self, note, print, print_json};
use crate::target::{Target, slowly};
use crate::text::{harmless, table};

/// How much of a long query is shown on each side of a fault.
const CONTEXT_CHARS: usize = 60;

#[derive(Serialize)]
pub struct Row<'a> {
    job: String,
    name: String,
    family: &'a str,
    state: &'static str,
    size: Option<u64>,
    maker: &'a str,
    node: &'a str,
    labels: Vec<&'a str>,
    waits_for: &'a [String],
}

pub async fn find(place: &Place, FindArgs { query, job, limit }: FindArgs, json: bool) -> Result<()> {
    let query = query.join(" ");
    let search = Search::parse(&query).map_err(|error| {
        output::error(&error.message);
        output::say(&pointer(&query, &error));
        Error::silent(Exit::Refused)
    })?;
    let (target, mut found) = (Target::find(place).await?, Found::default());
    let limit = usize::try_from(limit).unwrap_or(usize::MAX);
    let mut ask = async |contact: &Contact, job| extend(&mut found, contact, &search, job, limit).await;
    match (&target, job) {
        (_, Some(job)) => _ = target.ask(job, async |contact| ask(contact, Some(job)).await).await?,
        (Target::Node(contact), None) => _ = ask(contact, None).await?,
        (Target::Runs(runs), None) => {
            let may_match =
                |job: &JobId| ride_closure::CardState::ALL.iter().any(|&s| search.may_match(job.0, s));
            for job in runs.jobs().into_iter().filter(may_match) {
                match target.ask(job, async |contact| ask(contact, None).await).await {
                    Ok(true) => break,
                    Ok(false) => {}
                    Err(error) => note(&format!("run {job} is left out: {error}")),
                }
            }
        }
    }
    show(&found.cards, json)?;
    remarks(&found).iter().for_each(|remark| note(remark));
    if found.more {
        note(&format!("there are more than these {limit}; raise --limit, or narrow the query"));
    }
    Ok(())
}

/// The first `limit` that one network finds.
pub async fn search(contact: &Contact, search: &Search, job: Option<JobId>, limit: usize) -> Result<Found> {
    let mut found = Found::default();
    extend(&mut found, contact, search, job, limit).await?;
    Ok(found)
}

/// Why some matches may be missing.
pub fn remarks(found: &Found) -> Vec<String> {
    let cut = BTreeSet::from_iter(&found.cut).into_iter().map(|job| {
        format!(
            "some names of job {job} may be missing: a node lists at most {PLAIN_NAMES_MAX} blocks of a job that \
             are neither kept nor labelled"
        )
    });
    BTreeSet::from_iter(&found.faults).into_iter().cloned().chain(cut).collect()
}

/// Adds what one network finds, up to `limit` in all. Returns whether there is more.
async fn extend(
    all: &mut Found,
    contact: &Contact,
    search: &Search,
    job: Option<JobId>,
    limit: usize,
) -> Result<bool> {
    let mut find = Find { search: search.clone(), job, limit: 0, after: None, passed: 0 };
    loop {
        find.limit = limit.saturating_sub(all.cards.len());
        let found = match slowly(contact.request(Request::Find(find.clone()))).await? {
            Reply::Found(found) => found,
            other => return Err(Error::from_reply(other)),
        };
        find.after = found.cards.last().cloned().map(Box::new);
        find.passed += found.cards.len();
        all.cards.extend(found.cards);
        all.cut.extend(found.cut);
        all.faults.extend(found.faults);
        if !found.more || all.cards.len() >= limit || find.after.is_none() {
            all.more = found.more;
            return Ok(found.more);
        }
    }
}

impl<'a> Row<'a> {
    pub fn of(card: &'a Card) -> Self {
        Self {
            job: card.job.to_string(),
            name: card.name(),
            family: &card.family,
            state: card.state.word(),
            size: card.size,
            maker: &card.maker,
            node: &card.node,
            labels: card.labels.split_whitespace().collect(),
            waits_for: &card.waits_for,
        }
    }
}

fn show(cards: &[Card], json: bool) -> Result<()> {
    let rows = cards.iter().map(Row::of);
    if json {
        return print_json(&Vec::from_iter(rows));
    }
    let cells = |row: Row<'_>| {
        let size = row.size.map_or("-".to_owned(), |size| size.to_string());
        let waits = (!row.waits_for.is_empty()).then(|| format!("(waits for {})", row.waits_for.join(", ")));
        let last = Vec::from_iter(row.labels.into_iter().chain(waits.as_deref())).join(" ");
        [row.job, row.name, row.state.to_owned(), size, row.maker.to_owned(), last]
    };
    print(table(["JOB", "NAME", "STATE", "SIZE", "MAKER", "LABELS"], rows.map(cells)))
}

/// The query, and a caret under its fault.
fn pointer(query: &str, error: &SearchError) -> String {
    let (before, after) = query.split_at(error.offset);
    let start = before.char_indices().nth_back(CONTEXT_CHARS).map_or(0, |(at, _)| at);
    let end = after.char_indices().nth(CONTEXT_CHARS).map_or(after.len(), |(at, _)| at);
    let dots = |is_cut| if is_cut { "..." } else { "" };
    let before = format!("  {}{}", dots(start > 0), harmless(&before[start..]));
    let indent = " ".repeat(console::measure_text_width(&before));
    format!("{before}{}{}\n{indent}^\n", harmless(&after[..end]), dots(end < after.len()))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::args::{Cli, Command, with_queries_last};

    fn pointed(query: &str) -> String {
        pointer(query, &Search::parse(query).unwrap_err())
    }

    #[test]
    fn a_query_may_start_with_a_minus_and_have_options_anywhere() {
        let line = "ride --dir find find -hot --job 7 frame -size:0 --json -- --cold";
        let cli = Cli::parse_from(with_queries_last(line.split(' ').map(Into::into).collect()));
        let Command::Find(args) = cli.command else { panic!("it is no search") };
        assert_eq!(args.query, ["-hot", "frame", "-size:0", "--cold"]);
        assert_eq!((cli.place.dir, args.job, cli.json), (Some("find".into()), Some(JobId(7)), true));
    }

    #[test]
    fn the_caret_stands_under_the_fault_whatever_is_before_it() {
        assert_eq!(pointed("日本\t(a"), "  日本\\t(a\n        ^\n");
        assert_eq!(pointed("size:"), "  size:\n       ^\n");
        let long = pointed(&format!("{0}) {0}", "word ".repeat(100)));
        let (line, caret) = long.split_once('\n').unwrap();
        assert_eq!((line.find(')'), line.len()), (caret.find('^'), 129));
    }
}
