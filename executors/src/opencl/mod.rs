//! OpenCL. A driver is only ever loaded in a process of its own, which is this program with other arguments: a probe
//! that lists the devices, or a resident worker that runs kernels on one of them.

mod buffers;
mod kernel;
mod probe;
mod scalar;
mod worker;

use std::io;
use std::os::fd::AsRawFd;

use opencl3::error_codes::ClError;
use serde::{Deserialize, Serialize};

pub use probe::{Class, Found, Listing};

/// With this argument the program prints a [`Listing`] as JSON.
pub const PROBE_ARGUMENT: &str = "--ride-opencl-probe";
const WORKER_ARGUMENT: &str = "--ride-opencl-worker";

/// What a worker is started with.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub device: Found,
    /// How many bytes of blocks may stay on the device.
    pub cache_bytes: u64,
}

impl Assignment {
    pub fn arguments(&self) -> Vec<String> {
        vec![WORKER_ARGUMENT.to_owned(), serde_json::to_string(self).expect("it has no map")]
    }
}

/// Every `main` that may start a node calls this first. In a probe or a worker it never returns.
pub fn serve_opencl_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    let served = match arguments.next() {
        Some(first) if first == PROBE_ARGUMENT => probe::report(),
        Some(first) if first == WORKER_ARGUMENT => {
            let assignment = serde_json::from_slice(arguments.next().unwrap_or_default().as_encoded_bytes());
            assignment.map_err(Into::into).and_then(worker::serve)
        }
        _ => return,
    };
    match served {
        Ok(()) => exit(0),
        Err(error) => die(&error.to_string()),
    }
}

fn die(why: &str) -> ! {
    eprintln!("{why}");
    exit(1)
}

fn exit(status: i32) -> ! {
    // SAFETY: it has no precondition. Unlike `exit` it skips the drivers' handlers, which may hang or crash.
    unsafe { libc::_exit(status) }
}

fn redirect(standard: impl AsRawFd, to: impl AsRawFd) -> io::Result<()> {
    // SAFETY: the standard descriptor stays open, and only changes what it leads to.
    if unsafe { libc::dup2(to.as_raw_fd(), standard.as_raw_fd()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// Turns a driver's error into a sentence.
fn cannot(action: &str) -> impl Fn(ClError) -> String {
    move |error| format!("OpenCL cannot {action}: {error}")
}
