//! Echo: where announced blocks meet the closures that wait for them.

mod input;

pub use input::Input;
