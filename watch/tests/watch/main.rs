//! The parts that do no I/O. One binary holds them all, since linking is slow.

mod course;
mod fold;
mod model;
mod statements;

use ride_closure::{Diagnostics, MemoryHost, compile_open};
use ride_watch::{Experiment, Statements};

/// With the warnings.
fn read(text: &str) -> Result<(Experiment, Diagnostics), Diagnostics> {
    let mut statements = Statements::read("watch.ride", text);
    let mut compiled = compile_open("watch.ride", &statements.rules()?, &[], &mut MemoryHost::default())?;
    Ok((statements.resolve(&mut compiled)?, compiled.warnings))
}

fn experiment(text: &str) -> Experiment {
    read(text).unwrap().0
}
