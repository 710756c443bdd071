//! What nodes measure of their machines and closures, and how it is kept, without I/O.

pub mod alerts;
pub mod config;
pub mod notifications;
pub mod sensors;
pub mod usage;
