//! Numbers for people.

use std::time::Duration;

pub use ride_closure::count;
use ride_monitor::sensors::names::Unit;

/// `420 µs`, `1.25 s`, `2h 5m 3s`.
pub fn time(seconds: f64) -> String {
    match seconds {
        ..=0.0 => "0".to_owned(),
        ..1e-3 => format!("{:.0} µs", seconds * 1e6),
        ..1e-2 => format!("{:.1} ms", seconds * 1e3),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.2} s"),
        _ => humantime::format_duration(Duration::from_secs(seconds as u64)).to_string(),
    }
}

pub fn bytes(bytes: u64) -> String {
    Unit::Bytes.show(bytes as f32)
}

pub fn share(share: f64) -> String {
    Unit::Share.show(share as f32)
}
