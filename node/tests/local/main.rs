//! The block store, the runner and the logs, with real files and processes.

mod batches;
mod bench;
mod berths;
mod blocks;
mod closures;
mod inputs;
mod isolation;
mod linked;
mod logs;
mod processes;
mod reruns;
mod restricted;
mod side_files;
mod usage;
mod workers;

/// Supervisors are copies of this binary, and the test harness owns its `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn supervise() {
        ride_node::local::supervise_if_asked();
    }
    supervise
};
