//! The dashboard, its API and the metrics.
