//! Where a job's time and resources went, and what held it up.
