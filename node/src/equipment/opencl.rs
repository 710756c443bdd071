//! Asks the OpenCL drivers for their devices, side by side and each in a process of its own.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use ride_executors::opencl::{Found, Listing, PROBE_ARGUMENT};

use super::apart;

const VENDORS: &str = "/etc/OpenCL/vendors";
/// Platforms that serve any maker's devices. A maker's own driver is preferred for a GPU.
const GENERIC: [&str; 3] = ["Portable Computing Language", "rusticl", "Clover"];

#[derive(Debug)]
pub struct Reached {
    pub device: Found,
    /// The one library that the loader was given. None leaves the loader to itself.
    pub driver: Option<String>,
}

/// The devices, and sentences about drivers that failed. If there is no device, there is a sentence.
pub fn probe(limit: Duration) -> (Vec<Reached>, Vec<String>) {
    let drivers = drivers();
    let answers: Vec<_> = match &drivers[..] {
        // The loader may have been built to look elsewhere.
        [] | [_] => vec![(None, ask(None, limit))],
        _ => thread::scope(|scope| {
            let asked: Vec<_> =
                drivers.iter().map(|driver| scope.spawn(|| ask(Some(driver), limit))).collect();
            drivers.iter().cloned().map(Some).zip(asked.into_iter().flat_map(|asked| asked.join())).collect()
        }),
    };
    let (mut reached, mut faults, mut remarks) = (Vec::new(), Vec::new(), Vec::new());
    for (driver, answer) in answers {
        match (answer, driver.as_ref().or(drivers.first())) {
            (Err(why), Some(name)) => faults.push(format!("the OpenCL driver {name} {why}")),
            (Err(why), None) => faults.push(format!("the OpenCL library {why}")),
            (Ok(listing), _) => {
                remarks.extend(listing.faults);
                reached.extend(
                    listing.devices.into_iter().map(|device| Reached { device, driver: driver.clone() }),
                );
            }
        }
    }
    // Beside one that works, a driver without hardware is nothing to tell of.
    if reached.is_empty() {
        remarks.sort();
        remarks.dedup();
        faults.extend(remarks);
    }
    (distinct(reached), faults)
}

/// The variables that make a loader use this driver alone. ocl-icd reads the first, and Khronos's loader the second.
pub fn only(driver: Option<&str>) -> Vec<(String, OsString)> {
    let names = ["OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"];
    driver.into_iter().flat_map(|driver| names.map(|name| (name.to_owned(), driver.into()))).collect()
}

fn ask(driver: Option<&str>, limit: Duration) -> Result<Listing, String> {
    let text =
        apart::output(Command::new(apart::THIS_PROGRAM).arg(PROBE_ARGUMENT).envs(only(driver)), limit)?;
    serde_json::from_str(&text).map_err(|_| "ended the process that probed it".to_owned())
}

/// The libraries that the `.icd` files name.
fn drivers() -> Vec<String> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let folder = variable("OCL_ICD_VENDORS").or_else(|| variable("OPENCL_VENDOR_PATH"));
    let entries = fs::read_dir(folder.map_or(VENDORS.into(), PathBuf::from)).into_iter().flatten().flatten();
    let files = entries.map(|entry| entry.path()).filter(|path| path.extension() == Some("icd".as_ref()));
    let mut texts: Vec<_> = files.filter(|path| path.is_file()).flat_map(fs::read_to_string).collect();
    texts.extend(env::var("OCL_ICD_FILENAMES").iter().flat_map(|list| list.split(':')).map(str::to_owned));
    let lines = texts.iter().filter_map(|text| text.trim_start_matches('\u{feff}').lines().next());
    let mut drivers: Vec<_> =
        lines.map(|line| line.trim().to_owned()).filter(|line| !line.is_empty()).collect();
    drivers.sort();
    drivers.dedup();
    drivers
}

fn distinct(mut all: Vec<Reached>) -> Vec<Reached> {
    all.sort_by_key(|reached| GENERIC.iter().position(|&name| reached.device.platform == name));
    let mut kept: Vec<Reached> = Vec::new();
    for reached in all {
        // The parts of a divided GPU share its address.
        let is_sibling = |other: &Reached| {
            (&other.driver, &other.device.platform) == (&reached.driver, &reached.device.platform)
                && other.device.uuid != reached.device.uuid
        };
        if !kept.iter().any(|other| other.device.is(&reached.device) && !is_sibling(other)) {
            kept.push(reached);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use ride_executors::opencl::Class::{self, Cpu, Gpu};

    use super::*;

    fn seen(platform: &str, class: Class, rank: usize, bus: Option<u32>) -> Reached {
        let (name, address) = (format!("{platform} {class:?} {rank}"), bus.map(|bus| [0, bus, 0]));
        let device = Found { platform: platform.into(), name, class, rank, address, ..Found::default() };
        Reached { device, driver: None }
    }

    #[test]
    fn a_device_that_two_platforms_show_counts_once_and_twins_count_twice() {
        let kept = distinct(vec![
            seen("Clover", Gpu, 0, None),
            seen("rusticl", Gpu, 0, Some(2)),
            seen("rusticl", Gpu, 1, Some(3)),
            seen("rusticl", Cpu, 0, None),
            seen("maker", Gpu, 0, Some(1)),
            seen("maker", Gpu, 1, Some(2)),
            seen("maker", Cpu, 0, None),
        ]);
        let names: Vec<_> = kept.iter().map(|reached| &reached.device.name).collect();
        assert_eq!(names, ["maker Gpu 0", "maker Gpu 1", "maker Cpu 0", "rusticl Gpu 1"]);
    }
}
