//! Queues, quotas and the order of waiting work, without I/O.
