//! `import`: a record of a workflow's run in WfFormat, as a program that replays its graph.

mod record;
mod replay;
mod workflow;

use std::path::PathBuf;

use clap::value_parser;
use ride_closure::{SOURCE_BYTES_MAX, decode};

use self::replay::Scale;
use self::workflow::Workflow;
use crate::error::{Error, Result};
use crate::{input, output};

const RECORD_BYTES_MAX: usize = 1 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// The record, in WfFormat 1.5, or - for standard input
    file: PathBuf,
    /// Divide the run times by this [default: so that they add up to at most 10 s]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=i64::MAX as u64))]
    speedup: Option<u64>,
    /// Divide the files' sizes by this [default: so that at most 128 MiB are written and read]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=i64::MAX as u64))]
    shrink: Option<u64>,
}

pub fn import(args: &Args) -> Result<()> {
    let (name, bytes) = input::read(&args.file, RECORD_BYTES_MAX, "a record")?;
    let text =
        decode(&bytes).map_err(|why| Error::refused(format!("{name} {why}; a record is JSON in UTF-8")))?;
    let refuse = |why: String| Error::refused(format!("cannot import {name}: {why}"));
    let record = record::parse(text.strip_prefix('\u{feff}').unwrap_or(text)).map_err(refuse)?;
    let workflow = Workflow::of(&record).map_err(refuse)?;
    let modest = Scale::modest(&workflow);
    let scale = Scale {
        speedup: args.speedup.unwrap_or(modest.speedup),
        shrink: args.shrink.unwrap_or(modest.shrink),
    };
    let program = replay::program(&workflow, &scale);
    if program.len() > SOURCE_BYTES_MAX {
        return Err(refuse(format!("its program would pass the limit of {} MiB", SOURCE_BYTES_MAX >> 20)));
    }
    output::print(program)
}
