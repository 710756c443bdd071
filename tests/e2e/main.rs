//! The built programs, used as a person would use them. One binary holds every test, since linking is slow.
//!
//! No test asserts how long something takes. Closures and tests meet through files in `$HERE`.

mod architecture;
mod cases;
mod commands;
mod examples;
mod network;
mod processes;
mod queries;
mod room;
mod support;
