//! What a member has to run closures with, beyond its slots.

use serde::{Deserialize, Serialize};

/// In [`Gear::lacks`], in place of an executor: the kernel cannot confine code.
pub const ISOLATION: &str = "isolation";

/// The default is a machine of which nothing is known: it runs `linux` code, pins nothing and limits no memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gear {
    /// The bytes that its closures may reserve together.
    pub memory: Option<u64>,
    /// Its NUMA domains, as far as the node may use them. None is empty.
    pub domains: Vec<Domain>,
    pub devices: Vec<Device>,
    /// Those that need no device, such as `python`. Every node has `linux` and `system`.
    pub executors: Vec<String>,
    /// The executors that it lacks, each with a sentence that says why.
    pub lacks: Vec<(String, String)>,
}

impl Gear {
    /// Why it takes no work that must be confined.
    pub fn cannot_confine(&self) -> Option<&str> {
        self.lacks.iter().find(|(what, _)| what == ISOLATION).map(|(_, why)| why.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Domain {
    /// As the kernel numbers them. The threads of one core are neighbours.
    pub cpus: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub kind: DeviceKind,
    /// Those that run on it, such as `opencl`. A GPU with none still serves `with gpus`.
    pub executors: Vec<String>,
    pub memory: Option<u64>,
    /// The position of the domain that it is attached to.
    pub domain: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    Gpu,
    /// Such as an FPGA. Like a GPU, it runs one closure at a time.
    Other,
    /// It runs on a closure's own cores, so any number can use it at once.
    Cpu,
}
