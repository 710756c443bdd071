//! What a node's machine has to run closures with, and how code is pointed at it.
//!
//! The machine is looked at once, when the node starts. Nothing that is missing or broken there stops the node:
//! it becomes a sentence in [`Gear::lacks`].

mod apart;
mod configuration;
mod cpus;
mod gpus;
mod isolation;
mod memory;
mod opencl;
pub mod slurm;
mod tools;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ride_executors::opencl::{Assignment, Class};
use ride_overlay::{Device, DeviceKind, Gear, ISOLATION};
use ride_site::Berth;

pub use configuration::Configuration;
use configuration::{Offer, PlugIn};
use cpus::Topology;
use gpus::{Gpu, Vendor};
pub(crate) use isolation::Isolation;
pub(crate) use memory::Cgroup;
use opencl::Reached;
use slurm::Allocation;

use crate::{local, sensors};

/// In [`Gear::lacks`], in place of an executor: a driver or a tool failed, so the node may not know all its devices.
pub const SOME_DEVICES: &str = "some devices";

/// What one worker keeps of blocks, if its device's memory is the node's own.
const CPU_CACHE_BYTES: u64 = 128 << 20;

/// The default has only `linux`.
#[derive(Debug, Default)]
pub struct Equipment {
    /// What the network is told.
    pub gear: Arc<Gear>,
    pub(crate) isolation: Isolation,
    /// One for each of the gear's devices.
    handles: Vec<Handle>,
    /// The GPUs that are to be hidden from closures that do not have them.
    gpu_ids: Vec<(Vendor, String)>,
    /// The Slurm job whose share of the machine this is.
    allocation: Option<u64>,
    is_synthetic: bool,
    python: Option<WorkerCommand>,
    c_compiler: Option<WorkerCommand>,
    plug_ins: Vec<(String, WorkerCommand)>,
}

/// How to start a resident worker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WorkerCommand {
    /// An absolute path.
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// To be set after [`Equipment::environment`].
    pub environment: Vec<(String, OsString)>,
}

/// How code gets at one device.
#[derive(Debug, Default)]
struct Handle {
    /// Its name in its vendor's visibility variables.
    id: Option<(Vendor, String)>,
    /// Its PCI domain, bus and slot.
    address: Option<[u32; 3]>,
    opencl: Option<Reached>,
    /// For the plug-in that offers it.
    environment: Vec<(String, OsString)>,
}

impl Equipment {
    /// Looks at this machine, with no configuration, and starts no process.
    pub fn survey() -> Self {
        Self::new(&Configuration::default(), false)
    }

    /// Looks at this machine. To `probe` for GPUs and OpenCL devices takes from milliseconds up to the time limit.
    pub fn new(configuration: &Configuration, probe: bool) -> Self {
        let (topology, allocation) = (Topology::of_this_process(), Allocation::of_this_process());
        let allotted = || allocation.as_ref()?.memory();
        let mut gear = Gear {
            memory: configuration.memory.map(|size| size.0).or_else(allotted).or_else(memory::usable),
            domains: topology.domains(),
            ..Gear::default()
        };
        let mut equipment = Self {
            isolation: configuration.isolation.clone(),
            allocation: allocation.as_ref().map(|allocation| allocation.job),
            is_synthetic: topology.is_synthetic,
            c_compiler: list(&mut gear, "c", tools::c_compiler()),
            python: list(&mut gear, "python", tools::python()),
            ..Self::default()
        };
        let probe = probe || configuration.executor.values().any(|plug_in| plug_in.gpus);
        let (mut gpus, mut reached) = look_for_devices(configuration, probe, &mut gear.lacks);
        if let Some(allocation) = allocation.filter(|_| probe && configuration.gpu.is_none()) {
            // A GPU of another maker is known only to OpenCL.
            let is_gpu = |other: &Reached| other.device.class == Class::Gpu;
            if !gpus.is_empty() || !reached.iter().any(is_gpu) {
                gpus = allocation.gpus(gpus);
            }
            reached.sort_by_key(|other| is_gpu(other) && !gpus.iter().any(|gpu| gpu.is(&other.device)));
            let mut allotted = 0..allocation.gpu_count();
            reached.retain(|other| !is_gpu(other) || allotted.next().is_some());
        }
        for (device, handle) in pair(gpus, reached, &topology) {
            gear.devices.push(device);
            equipment.gpu_ids.extend(handle.id.clone());
            equipment.handles.push(handle);
        }
        let own = gear.devices.len();
        for (name, plug_in) in &configuration.executor {
            if let Err(why) = equipment.plug_in(&mut gear, own, name, plug_in, &configuration.folder) {
                gear.lacks.push((name.clone(), why));
            }
        }
        Self { gear: Arc::new(gear), ..equipment }
    }

    /// Like [`Equipment::new`], for a node that may be given others' work. Meanwhile it tries to confine some code.
    pub fn for_daemon(configuration: &Configuration, probe: bool) -> Self {
        configuration.isolation.warn_of_faults();
        let (mut equipment, tried) = std::thread::scope(|scope| {
            let trial = scope.spawn(|| local::probe_isolation(&configuration.isolation));
            (Self::new(configuration, probe), trial.join())
        });
        let refusal = tried.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).err();
        Arc::make_mut(&mut equipment.gear).lacks.extend(refusal.map(|why| (ISOLATION.to_owned(), why)));
        equipment
    }

    /// For a node that leaves the devices which run one closure at a time to another node on its machine.
    pub fn without_exclusive_devices(self) -> Self {
        let all = self.gear.devices.iter().cloned().zip(self.handles);
        let (devices, handles) = all.filter(|(device, _)| device.kind == DeviceKind::Cpu).unzip();
        Self { gear: Arc::new(Gear { devices, ..Gear::clone(&self.gear) }), handles, ..self }
    }

    /// The first `own` devices are the machine's, and the others are those of earlier plug-ins.
    fn plug_in(
        &mut self,
        gear: &mut Gear,
        own: usize,
        name: &str,
        plug_in: &PlugIn,
        base: &Path,
    ) -> Result<(), String> {
        let PlugIn { command, environment, gpus, device: offers } = plug_in;
        let (program, arguments) = command.split_first().ok_or("its command is empty")?;
        let program = tools::find(program.as_ref(), base)
            .ok_or_else(|| format!("its command is `{program}`, and there is no such program"))?;
        let served = gear.devices[..own].iter_mut().filter(|device| *gpus && device.kind == DeviceKind::Gpu);
        let served = served.map(|device| device.executors.push(name.to_owned())).count();
        match (served + offers.len(), gpus) {
            (0, true) => return Err("it runs on GPUs, and the node has none".to_owned()),
            (0, false) => gear.executors.push(name.to_owned()),
            _ => {}
        }
        let variables = |table: &configuration::Variables| {
            table.iter().map(|(name, value)| (name.clone(), value.into())).collect()
        };
        for Offer { name: device, kind, memory, domain, environment } in offers {
            gear.devices.push(Device {
                name: device.clone(),
                kind: kind.unwrap_or(DeviceKind::Other),
                executors: vec![name.to_owned()],
                memory: memory.map(|size| size.0),
                domain: domain.filter(|&domain| domain < gear.domains.len()),
            });
            self.handles.push(Handle { environment: variables(environment), ..Handle::default() });
        }
        let command =
            WorkerCommand { program, arguments: arguments.into(), environment: variables(environment) };
        self.plug_ins.push((name.to_owned(), command));
        Ok(())
    }

    /// The CPUs to pin a closure to, if any. Those of a synthetic topology are not the machine's.
    pub fn cpus<'a>(&self, berth: &'a Berth) -> &'a [u32] {
        if self.is_synthetic { &[] } else { &berth.cpus }
    }

    /// The variables that hide from a closure all GPUs but those of its berth, and that mark the allocation as taken.
    pub fn environment(&self, berth: &Berth) -> Vec<(String, OsString)> {
        let own = berth.devices.iter().filter_map(|&device| self.handles.get(device)?.id.as_ref());
        let mut variables = gpus::visibility(self.gpu_ids.iter(), own);
        variables.extend(self.allocation.map(|job| (slurm::TAKEN.to_owned(), job.to_string().into())));
        variables
    }

    /// For `python` it is the bare interpreter.
    pub fn worker(&self, executor: &str, berth: &Berth) -> Option<WorkerCommand> {
        let device = berth.devices.first().and_then(|&n| self.gear.devices.get(n).zip(self.handles.get(n)));
        match executor {
            "python" => self.python.clone(),
            "opencl" => device?.1.opencl.as_ref().map(|reached| opencl_worker(reached, berth)),
            _ => {
                let mut command = self.plug_ins.iter().find(|(name, _)| name == executor)?.1.clone();
                if let Some((device, handle)) = device {
                    command.environment.push(("RIDE_DEVICE".to_owned(), device.name.clone().into()));
                    command.environment.extend(handle.environment.iter().cloned());
                }
                Some(command)
            }
        }
    }

    /// The programs that the node starts for closures, with the commands of plug-ins and the wrapper.
    pub(crate) fn programs(&self) -> Vec<PathBuf> {
        let plug_ins = self.plug_ins.iter().map(|(_, command)| command);
        let commands = self.python.iter().chain(&self.c_compiler).chain(plug_ins);
        let wrapper = self.isolation.wrapper.first().map(PathBuf::from);
        commands.map(|command| command.program.clone()).chain(wrapper).collect()
    }

    /// This program, and the files that the commands of plug-ins and the wrapper name.
    pub(crate) fn own_files(&self) -> Vec<PathBuf> {
        let plug_ins = self.plug_ins.iter().flat_map(|(_, command)| {
            command.arguments.iter().map(PathBuf::from).chain([command.program.clone()])
        });
        let words = plug_ins.chain(self.isolation.wrapper.iter().map(PathBuf::from));
        words.chain(std::env::current_exe()).filter(|path| path.is_file()).collect()
    }

    /// The device files that code needs for the GPUs of its berth.
    pub(crate) fn device_files(&self, berth: &Berth) -> Vec<PathBuf> {
        let is_gpu =
            |&&device: &&usize| self.gear.devices.get(device).is_some_and(|it| it.kind == DeviceKind::Gpu);
        let handles = berth.devices.iter().filter(is_gpu).filter_map(|&device| self.handles.get(device));
        gpus::device_files(Path::new("/"), &Vec::from_iter(handles.map(|handle| handle.id.as_ref())))
    }

    /// The GPUs whose load can be read.
    pub(crate) fn gpus(&self) -> Vec<sensors::Gpu> {
        let gpu = |handle: &Handle| match handle.id.as_ref()? {
            (Vendor::Nvidia, id) => Some(sensors::Gpu::Nvidia(id.clone())),
            (Vendor::Amd, _) => handle.address.map(|[domain, bus, slot]| {
                sensors::Gpu::Amd(format!("/sys/bus/pci/devices/{domain:04x}:{bus:02x}:{slot:02x}.0").into())
            }),
        };
        self.handles.iter().filter_map(gpu).collect()
    }

    pub fn c_compiler(&self) -> Option<&Path> {
        self.c_compiler.as_ref().map(|command| command.program.as_path())
    }

    /// The further words of a `$CC` such as `ccache gcc`.
    pub fn c_compiler_arguments(&self) -> &[String] {
        self.c_compiler.as_ref().map_or(&[], |command| &command.arguments)
    }
}

/// As `with memory` reads it.
pub fn parse_size(text: &str) -> Result<u64, String> {
    ride_closure::parse_size(text)
        .filter(|&bytes| bytes >= 1 << 20)
        .ok_or_else(|| format!("`{text:.40}` is no size of 1M or more; give it with M, G or T, such as 8G"))
}

fn list(gear: &mut Gear, executor: &str, found: Result<WorkerCommand, String>) -> Option<WorkerCommand> {
    match &found {
        Ok(_) => gear.executors.push(executor.to_owned()),
        Err(why) => gear.lacks.push((executor.to_owned(), why.clone())),
    }
    found.ok()
}

fn look_for_devices(
    configuration: &Configuration,
    probe: bool,
    lacks: &mut Vec<(String, String)>,
) -> (Vec<Gpu>, Vec<Reached>) {
    let limit = configuration.probe_time();
    let without = |why: &str| (Vec::new(), vec![why.to_owned()]);
    let find_gpus = || match &configuration.gpu {
        Some(declared) => (declared.iter().enumerate().map(Gpu::declared).collect(), None),
        None if probe => gpus::find(limit),
        None => (Vec::new(), None),
    };
    let ((gpus, gpu_fault), (reached, faults)) = match (configuration.opencl, probe) {
        (Some(false), _) => (find_gpus(), without("the node's configuration turns it off")),
        (_, false) => (
            find_gpus(),
            without("the program mentions neither `opencl` nor `gpus`, so no device was sought"),
        ),
        (_, true) => std::thread::scope(|scope| {
            let (gpus, opencl) = (scope.spawn(find_gpus), opencl::probe(limit));
            (gpus.join().unwrap_or_default(), opencl)
        }),
    };
    if !faults.is_empty() {
        lacks.push((if reached.is_empty() { "opencl" } else { SOME_DEVICES }.to_owned(), faults.join("; ")));
    }
    lacks.extend(gpu_fault.map(|why| (SOME_DEVICES.to_owned(), why)));
    (gpus, reached)
}

/// A GPU and the OpenCL device that it is become one. Where their names do not tell, they pair off in order.
fn pair(gpus: Vec<Gpu>, mut reached: Vec<Reached>, topology: &Topology) -> Vec<(Device, Handle)> {
    let mut take = |fits: &dyn Fn(&Reached) -> bool| reached.iter().position(fits).map(|n| reached.remove(n));
    let mut pairs: Vec<_> = gpus.into_iter().map(|gpu| (take(&|other| gpu.is(&other.device)), gpu)).collect();
    for (opencl, gpu) in pairs.iter_mut().filter(|(opencl, _)| opencl.is_none()) {
        *opencl = take(&|other| Vendor::of(&other.device) == Some(gpu.vendor));
    }
    let paired = pairs.into_iter().map(|(opencl, Gpu { name, vendor, id, memory, address, domain, .. })| {
        let found = opencl.as_ref().map(|opencl| &opencl.device);
        let device = Device {
            name: name
                .or(found.map(|found| found.name.clone()))
                .unwrap_or_else(|| format!("{vendor} GPU {id}")),
            kind: DeviceKind::Gpu,
            executors: found.iter().map(|_| "opencl".to_owned()).collect(),
            memory: memory.or(found.and_then(|found| found.memory)),
            domain: domain.filter(|&n| n < topology.len()).or_else(|| topology.near(address?)),
        };
        (device, Handle { id: Some((vendor, id)), address, opencl, ..Handle::default() })
    });
    let rest = reached.into_iter().map(|opencl| {
        let found = &opencl.device;
        let device = Device {
            name: found.name.clone(),
            kind: match found.class {
                Class::Cpu => DeviceKind::Cpu,
                Class::Gpu => DeviceKind::Gpu,
                Class::Other => DeviceKind::Other,
            },
            executors: vec!["opencl".to_owned()],
            memory: found.memory.filter(|_| found.class != Class::Cpu),
            domain: found.address.and_then(|address| topology.near(address)),
        };
        (device, Handle { id: gpus::id_of(found), opencl: Some(opencl), ..Handle::default() })
    });
    paired.chain(rest).collect()
}

fn opencl_worker(Reached { device, driver }: &Reached, berth: &Berth) -> WorkerCommand {
    let mut environment = opencl::only(driver.as_deref());
    let mut cache_bytes = device.memory.unwrap_or(0) / 4;
    if device.class == Class::Cpu {
        // The cache counts towards the closure's memory.
        cache_bytes = berth.memory.map_or(CPU_CACHE_BYTES, |memory| CPU_CACHE_BYTES.min(memory / 8));
        let threads = ["POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "CL_CONFIG_CPU_TBB_NUM_WORKERS"];
        environment.extend(threads.map(|name| (name.to_owned(), berth.cores.to_string().into())));
        environment.push(("POCL_AFFINITY".to_owned(), "0".into()));
        // The first of these runs kernels on the calling thread, which spares two wake-ups for each command.
        if berth.cores == 1 && std::env::var_os("POCL_DEVICES").is_none() {
            environment.push(("POCL_DEVICES".to_owned(), "basic pthread".into()));
        }
    }
    let arguments = Assignment { device: device.clone(), cache_bytes }.arguments();
    WorkerCommand { program: apart::THIS_PROGRAM.into(), arguments, environment }
}

#[cfg(test)]
mod tests {
    use ride_executors::opencl::Found;

    use super::*;

    fn berth(devices: &[usize]) -> Berth {
        Berth { cores: 1, devices: devices.into(), ..Berth::default() }
    }

    #[test]
    fn gpus_and_their_opencl_devices_count_once() {
        let gpu = |id: &str, bus| Gpu { id: id.into(), address: Some([0, bus, 0]), ..Gpu::default() };
        let seen = |name: &str, vendor, address| {
            let device = Found { name: name.into(), class: Class::Gpu, vendor, address, ..Found::default() };
            Reached { device, driver: None }
        };
        let reached = vec![
            seen("intel", 0x8086, None),
            seen("nameless", 0x10de, None),
            seen("second", 0x10de, Some([0, 2, 0])),
        ];
        let devices = pair(vec![gpu("a", 1), gpu("b", 2), gpu("c", 3)], reached, &Topology::default());
        let shown: Vec<_> =
            devices.iter().map(|(device, _)| (device.name.as_str(), device.executors.len())).collect();
        assert_eq!(shown, [("nameless", 1), ("second", 1), ("NVIDIA GPU c", 0), ("intel", 1)]);
    }

    #[test]
    fn a_plug_in_gets_its_own_variables_and_those_of_its_device() {
        let text = r#"
            gpu = [{}]
            opencl = false
            executor.plain = { command = ["sh", "-e"] }
            executor.shader = { command = ["sh"], gpus = true }
            executor.gone = { command = ["./gone"] }
            [executor.fpga]
            command = ["sh"]
            environment = { A = "1" }
            device = [{ name = "left" }, { name = "right", environment = { B = "2" } }]
        "#;
        let equipment = Equipment::new(&Configuration::parse(text).unwrap(), false);
        let gear = &equipment.gear;
        let devices: Vec<_> =
            gear.devices.iter().map(|device| (device.kind, device.executors.concat())).collect();
        let fpga = (DeviceKind::Other, "fpga".to_owned());
        assert_eq!(devices, [(DeviceKind::Gpu, "shader".to_owned()), fpga.clone(), fpga]);
        assert!(gear.executors.contains(&"plain".to_owned()) && !gear.executors.contains(&"fpga".to_owned()));
        assert!(gear.lacks.iter().any(|(name, why)| name == "gone" && why.contains("no such program")));

        let variables = [("A", "1"), ("RIDE_DEVICE", "right"), ("B", "2")];
        let worker = equipment.worker("fpga", &berth(&[2])).unwrap();
        assert_eq!(worker.environment, variables.map(|(name, value)| (name.to_owned(), value.into())));
        assert_eq!(equipment.worker("plain", &berth(&[])).unwrap().arguments, ["-e"]);
        assert_eq!(equipment.worker("gone", &berth(&[])), None);
    }
}
