//! The worker for `python` code. It needs only the standard library of Python 3.8 or later.

use std::io;
use std::path::Path;

/// The script that calls a failed closure's function again, without a node.
pub const RERUN: &str = "ride_rerun.py";
/// The argument for a worker that can be [renewed](crate::Worker::renew).
pub const RENEWS: &str = "--renews";
const MAIN: &str = "ride_worker.py";
const MODULES: [(&str, &str); 8] = [
    (MAIN, include_str!("ride_worker.py")),
    ("_ride_code.py", include_str!("_ride_code.py")),
    ("ride_annotations.py", include_str!("ride_annotations.py")),
    ("ride_inputs.py", include_str!("ride_inputs.py")),
    ("ride_modules.py", include_str!("ride_modules.py")),
    ("ride_renewal.py", include_str!("ride_renewal.py")),
    ("ride_results.py", include_str!("ride_results.py")),
    ("ride_state.py", include_str!("ride_state.py")),
];

/// Makes a folder with the worker, and gives the arguments that make an interpreter run it.
pub fn install(folder: &Path) -> io::Result<[String; 2]> {
    std::fs::create_dir(folder)?;
    MODULES.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text))?;
    // `-u` unbuffers C's streams too, so output is in the right log even after a crash.
    Ok(["-uB".to_owned(), folder.join(MAIN).display().to_string()])
}

/// Makes a folder with the worker and [`RERUN`].
pub fn install_rerun(folder: &Path) -> io::Result<()> {
    install(folder)?;
    std::fs::write(folder.join(RERUN), include_str!("ride_rerun.py"))
}
