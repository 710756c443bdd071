//! A simulated world around many sites, with checkers that hold them to RiDE's promises.
//!
//! A [`Scenario`] says what the world is like, and [`simulate`] runs and judges it. Nothing here reads a clock or
//! draws unseeded randomness, so a scenario always gives the same [`Report`].

mod check;
mod cli;
mod code;
mod crowd;
mod evaluate;
mod faults;
mod gear;
mod generate;
mod identity;
mod per_name;
mod program;
mod report;
mod scenario;
mod sharing;
mod shrink;
mod trace;
mod world;

pub use check::{Checker, Violation};
pub use cli::{command_line, describe, main};
pub use crowd::{Conduct, CrowdChoice, Effort, HostReport, HostSpec};
pub use faults::{Cue, Fault, Faults, Harm, Target, Ways};
pub use generate::BadProgram;
pub use per_name::PerName;
pub use program::{Addition, CLOSURES_MAX, Program, ProgramError};
pub use report::{JobReport, NodeReport, Report, simulate};
pub use scenario::{
    Choices, Disks, JobSpec, Monitoring, NodeSpec, SMALL_WORLD_NODES_MAX, Scenario, Visit, Wires,
};
pub use sharing::{Order, Rules, Sharing, Tenant};
pub use shrink::shrink;
pub use trace::print_trace;
pub use world::SensorTraffic;
