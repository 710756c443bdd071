//! The built programs, used as a person would use them. One binary holds every test, since linking is slow.
//!
//! No test asserts how long something takes. Closures and tests meet through files in `$HERE`.

mod alloc;
mod architecture;
mod c;
mod cases;
mod commands;
mod damage;
mod debugging;
mod each;
mod equipment;
mod examples;
mod find;
mod fixtures;
mod gated;
mod graph;
mod import;
mod install;
mod keeping;
mod kills;
mod lab;
mod leaving;
mod lifetime;
mod links;
mod loops;
mod majority;
mod manual;
mod network;
mod open;
mod opencl;
mod partitions;
mod pauses;
mod pipeline;
mod processes;
mod publishing;
mod python;
mod queries;
mod reductions;
mod resources;
mod restarts;
mod resume;
mod room;
mod runs;
mod sheets;
mod support;
mod workers;
