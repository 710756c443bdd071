//! Printing what happens in a world. Sites and the world log through `tracing`, and each line gets the simulated
//! time and the node whose turn it is.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

thread_local! {
    static PLACE: Cell<(Duration, Option<usize>)> = const { Cell::new((Duration::ZERO, None)) };
}

/// Prints to standard error what `RUST_LOG` asks for, or else what a `detail` of 1 to 3 does.
pub fn print_trace(detail: u8) {
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new(["off", "info", "debug", "trace"][usize::from(detail.min(3))]));
    let stamp: fn(&mut Writer<'_>) -> fmt::Result = |writer| {
        let (now, node) = PLACE.get();
        let node = node.map_or("world".to_owned(), |node| format!("node-{node}"));
        write!(writer, "{:11.6} {node:7}", now.as_secs_f64())
    };
    let format = tracing_subscriber::fmt().with_timer(stamp).with_level(false).with_target(false);
    // It would report a closed standard error on standard error, and panic.
    let format = format.log_internal_errors(false);
    // Tests share a process, so an earlier one may have done this.
    let _ = format.with_ansi(false).with_env_filter(filter).with_writer(std::io::stderr).try_init();
}

pub fn enter(now: Duration, node: Option<usize>) {
    PLACE.set((now, node));
}
