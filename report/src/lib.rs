//! Where a job's time and resources went, and what held it up.

mod html;

pub use html::ASSETS;
