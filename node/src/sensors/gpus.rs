//! The load of the node's GPUs. NVIDIA's library is loaded only if there is one of theirs.

use std::fs;
use std::path::{Path, PathBuf};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use ride_monitor::sensors::names;

use super::sheet::{Sheet, Values, Whole};

#[derive(Clone, Debug)]
pub enum Gpu {
    /// Its UUID or its position.
    Nvidia(String),
    /// Its folder in sysfs.
    Amd(PathBuf),
}

/// The share of the time that it was busy, and the bytes that it uses and has.
type Load = [Option<f64>; 3];

/// Each GPU is a part, named by its position among them.
pub fn reader(gpus: Vec<Gpu>) -> impl FnMut() -> Result<Values, String> {
    let mut library = None;
    move || {
        let mut read = |gpu: &Gpu| match gpu {
            Gpu::Amd(folder) => Ok(amd(folder)),
            Gpu::Nvidia(id) => match library.get_or_insert_with(Nvml::init) {
                Ok(library) => nvidia(library, id).map_err(|error| error.to_string()),
                Err(error) => Err(format!("NVIDIA's library cannot be used: {error}")),
            },
        };
        let loads = Vec::from_iter(gpus.iter().enumerate().map(|(at, gpu)| (at.to_string(), read(gpu))));
        if let Some((_, Err(cause))) = loads.first().filter(|_| loads.iter().all(|(_, load)| load.is_err())) {
            return Err(cause.clone());
        }
        let sensors = [
            (names::GPU_BUSY, Whole::Mean),
            (names::GPU_MEMORY_USED, Whole::Sum),
            (names::GPU_MEMORY_TOTAL, Whole::Sum),
        ];
        let mut sheet = Sheet::default();
        for (at, (name, whole)) in sensors.into_iter().enumerate() {
            let parts =
                loads.iter().map(|(part, load)| (&**part, load.as_ref().ok().and_then(|load| load[at])));
            sheet.parts(name, whole, parts);
        }
        Ok(sheet.take())
    }
}

fn nvidia(library: &Nvml, id: &str) -> Result<Load, NvmlError> {
    let device = id.parse().map_or_else(|_| library.device_by_uuid(id), |at| library.device_by_index(at))?;
    let (busy, memory) = (device.utilization_rates().ok(), device.memory_info().ok());
    let (used, total) = memory.map(|memory| (memory.used as f64, memory.total as f64)).unzip();
    Ok([busy.map(|busy| f64::from(busy.gpu) / 100.0), used, total])
}

fn amd(folder: &Path) -> Load {
    let read = |file| fs::read_to_string(folder.join(file)).ok()?.trim().parse::<f64>().ok();
    [
        read("gpu_busy_percent").map(|busy| busy / 100.0),
        read("mem_info_vram_used"),
        read("mem_info_vram_total"),
    ]
}
