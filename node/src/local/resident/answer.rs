//! Turns a worker's answer into blocks: all of them, or none.

use std::io;
use std::path::Path;

use ride_closure::Output;
use ride_executors::protocol::{self, Answer};
use ride_site::{Block, Made, Task};

use super::request::local;
use super::room::Room;
use crate::local::collect::{Collector, Writers};
use crate::local::files::{Context, invalid};
use crate::local::layout::why_no_file_name;
use crate::local::side_file::SideFile;
use crate::local::store::Store;

pub fn collect(answer: Answer, task: &Task, room: &Room, store: &Store) -> io::Result<Vec<Made>> {
    let Answer { results: given, error, publish, labels, clean, .. } = answer;
    if let Some(error) = error {
        return Err(io::Error::other(error));
    }
    let results = &task.plan.rules[task.rule].results;
    if given.len() != results.len() {
        return Err(invalid(format!(
            "the worker gave {} results, and the rule has {}",
            given.len(),
            results.len()
        )));
    }
    let side = |file: &SideFile, said| file.join(if clean { None } else { file.read(room.vantage())? }, said);
    let (published, labels) = (side(&room.publish, publish)?, side(&room.labels, labels)?);
    let mut collector =
        Collector::new(task, &room.closure, room.vantage(), store, Writers::MayRemain, published.is_some());
    let take = |(result, given)| self::result(&mut collector, result, given, task, &room.run);
    let made = results.iter().zip(given).map(take).collect();
    collector.finish(made, published, labels)
}

fn result(
    collector: &mut Collector,
    result: &Output,
    given: protocol::Made,
    task: &Task,
    run: &Path,
) -> io::Result<Made> {
    let local = || local(&result.local, task);
    let unusable = || format!("cannot store the result {}", local());
    match (given, result.template.is_many()) {
        (protocol::Made::Unwritten, _) => collector.unwritten(result, &local()),
        (protocol::Made::File { path }, true) => collector.scatter(result, &local(), &run.join(path)),
        (protocol::Made::Scatter { entries }, true) => {
            let mut made = Vec::with_capacity(entries.len());
            for (name, entry) in entries.into_iter().filter(|(_, entry)| *entry != protocol::Made::Unwritten)
            {
                if let Some(why) = why_no_file_name(&name) {
                    return Err(invalid(format!(
                        "{name:?} cannot be an entry of {}: its name {why}",
                        local()
                    )));
                }
                let block = block(collector, entry, run).context(|| format!("{}/{name}", unusable()))?;
                made.push((name, block));
            }
            Ok(if made.is_empty() && result.optional { Made::Unwritten } else { Made::Many(made) })
        }
        (_, true) => Err(invalid("it is a scatter, and the worker gave one block")).context(unusable),
        (given, false) => block(collector, given, run).map(Made::One).context(unusable),
    }
}

fn block(collector: &mut Collector, given: protocol::Made, run: &Path) -> io::Result<Block> {
    match given {
        protocol::Made::Inline(bytes) => collector.bytes(&bytes),
        protocol::Made::File { path } => {
            let whole = run.join(&path);
            let metadata = collector
                .vantage()
                .symlink_metadata(&whole)
                .context(|| whole.strip_prefix(run).unwrap_or(&path).display())?;
            collector.block(&whole, metadata)
        }
        _ => Err(invalid("it is one block, and the worker gave a scatter")),
    }
}
