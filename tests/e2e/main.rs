//! The built programs, used as a person would use them. One binary holds every test, since linking is slow.
//!
//! No test asserts how long something takes. Closures and tests meet through files in `$HERE`.

mod architecture;
mod c;
mod cases;
mod commands;
mod damage;
mod equipment;
mod examples;
mod find;
mod fixtures;
mod gated;
mod keeping;
mod kills;
mod leaving;
mod loops;
mod majority;
mod network;
mod open;
mod opencl;
mod partitions;
mod pauses;
mod processes;
mod publishing;
mod python;
mod queries;
mod resources;
mod restarts;
mod resume;
mod room;
mod runs;
mod support;
mod workers;
