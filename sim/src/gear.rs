//! What simulated nodes have to run closures with.

use fastrand::Rng;
use ride_closure::{Code, Plan};
use ride_overlay::{Device, DeviceKind, Domain, Gear};

use crate::scenario::{NodeSpec, pick};

/// The only tag that generated programs ask for. They ask for no more than a [strong](NodeSpec::strengthen) node has.
pub const TAG: &str = "big";

impl NodeSpec {
    /// Gives it four slots in two domains, 8 GiB, two GPUs, every executor and the tag `big`.
    pub fn strengthen(&mut self) {
        let devices = vec![device("fast", DeviceKind::Gpu, 0), device("fast", DeviceKind::Gpu, 1)];
        let executors = ["python", "c"].map(str::to_owned).into();
        self.gear =
            Gear { memory: Some(8 << 30), domains: domains(2), devices, executors, ..Gear::default() };
        (self.slots, self.tags, self.fits_all) = (4, vec![TAG.to_owned()], true);
    }

    pub(crate) fn vary_gear(&mut self, rng: &mut Rng) {
        let kinds = [("fast", DeviceKind::Gpu), ("slow", DeviceKind::Gpu), ("pocl", DeviceKind::Cpu)];
        let domains = domains(rng.u32(0..3));
        let devices = (0..pick(rng, &[0, 0, 1, 2, 3])).map(|_| {
            let (name, kind) = pick(rng, &kinds);
            Device { domain: rng.choice(0..domains.len()), ..device(name, kind, 0) }
        });
        let devices = devices.collect();
        let executors =
            ["python", "c"].into_iter().filter(|_| rng.u32(0..3) > 0).map(str::to_owned).collect();
        let memory = pick(rng, &[None, Some(2 << 30), Some(4 << 30), Some(16 << 30)]);
        self.gear = Gear { memory, domains, devices, executors, ..Gear::default() };
        (self.tags, self.fits_all) = (Vec::from_iter(rng.bool().then(|| TAG.to_owned())), false);
    }

    /// Gives it the executors, GPUs and tags that a user's program names. It fits all if it has the slots.
    pub(crate) fn equip_for(&mut self, plan: &Plan) {
        let options = || plan.rules.iter().map(|rule| &rule.options);
        let mut executors =
            Vec::from_iter(plan.rules.iter().flat_map(|rule| rule.codes()).filter_map(Code::executor));
        executors.sort_unstable();
        executors.dedup();
        let gpus = options().flat_map(|options| &options.gpus).copied().max().unwrap_or(0);
        let gpus = gpus.max(executors.contains(&"opencl").into()).min(GPUS_MAX);
        executors.retain(|executor| !["linux", "opencl"].contains(executor));
        self.gear.executors = executors.into_iter().map(str::to_owned).collect();
        self.gear.devices = vec![Device { domain: None, ..device("gpu", DeviceKind::Gpu, 0) }; gpus as usize];
        self.tags = options().filter_map(|options| options.on.clone()).collect();
        self.fits_all = self.slots >= cores_max(plan);
    }
}

/// A program that asks for more waits for ever, as it would on a real network.
const GPUS_MAX: u32 = 1024;

pub fn cores_max(plan: &Plan) -> u32 {
    plan.rules.iter().flat_map(|rule| &rule.options.cores).copied().max().unwrap_or(1)
}

fn device(name: &str, kind: DeviceKind, domain: usize) -> Device {
    Device {
        name: name.to_owned(),
        kind,
        executors: vec!["opencl".to_owned()],
        memory: None,
        domain: Some(domain),
    }
}

/// Together they have a CPU for each slot of any node.
fn domains(count: u32) -> Vec<Domain> {
    (0..count)
        .map(|domain| Domain { cpus: (domain * 4 / count..(domain + 1) * 4 / count).collect() })
        .collect()
}
