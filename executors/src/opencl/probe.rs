//! Lists the devices that the loader shows, and finds one of them again.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use opencl3::device::{
    CL_DEVICE_PCI_BUS_INFO_KHR, CL_DEVICE_TOPOLOGY_AMD, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU,
    CL_DEVICE_TYPE_GPU, CL_DEVICE_UUID_KHR, Device,
};
use opencl3::error_codes::{CL_PLATFORM_NOT_FOUND_KHR, ClError, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::get_platforms;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use super::{cannot, redirect};

/// What opencl3 has no name for.
const CL_DEVICE_PCI_DOMAIN_ID_NV: u32 = 0x400A;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    /// Platform by platform.
    pub devices: Vec<Found>,
    /// Why there are no more, in sentences.
    pub faults: Vec<String>,
}

/// A device as one platform shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Found {
    pub platform: String,
    pub name: String,
    pub class: Class,
    /// Its maker's PCI number.
    pub vendor: u32,
    /// How many of this class and vendor come before it on its platform.
    pub rank: usize,
    pub memory: Option<u64>,
    pub uuid: Option<[u8; 16]>,
    /// Its PCI domain, bus and slot.
    pub address: Option<[u32; 3]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    #[default]
    Cpu,
    Gpu,
    Other,
}

impl Found {
    /// Whether another platform, or another process, shows the same hardware.
    pub fn is(&self, other: &Self) -> bool {
        match (self.class, self.address.zip(other.address), self.uuid.zip(other.uuid)) {
            (class, ..) if class != other.class => false,
            (Class::Cpu, ..) => true,
            (_, Some((ours, theirs)), _) => ours == theirs,
            (_, _, Some((ours, theirs))) => ours == theirs,
            _ => (self.vendor, self.rank) == (other.vendor, other.rank),
        }
    }
}

pub fn report() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Drivers print.
    let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    redirect(io::stdout(), io::stderr())?;
    out.write_all(&serde_json::to_vec(&list().0)?)
}

/// A worker sees only its berth's GPUs, so ranks may differ from the probe's.
pub fn find(wanted: &Found) -> Result<Device, String> {
    let (listing, handles) = list();
    let alike = listing.devices.iter().zip(handles).filter(|(found, _)| {
        (&found.platform, found.class, found.vendor) == (&wanted.platform, wanted.class, wanted.vendor)
    });
    let alike: Vec<_> = alike.collect();
    let same = alike.iter().find(|(found, _)| found.is(wanted) || alike.len() == 1);
    same.map(|(_, device)| *device).ok_or_else(|| {
        let why = listing.faults.first().map_or("its driver no longer lists it", String::as_str);
        format!("the OpenCL device {} cannot be used: {why}", wanted.name)
    })
}

fn list() -> (Listing, Vec<Device>) {
    let (mut listing, mut handles) = (Listing::default(), Vec::new());
    let platforms = match get_platforms() {
        Ok(platforms) if !platforms.is_empty() => Ok(platforms),
        Ok(_) | Err(ClError(CL_PLATFORM_NOT_FOUND_KHR)) => {
            Err("no OpenCL driver offers a platform".to_owned())
        }
        Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)) => {
            Err("the OpenCL library, libOpenCL.so.1, is not installed or cannot be loaded".to_owned())
        }
        Err(error) => Err(cannot("list its platforms")(error)),
    };
    for platform in platforms.map_err(|why| listing.faults.push(why)).unwrap_or_default() {
        let (name, first) = (platform.name().unwrap_or_default(), handles.len());
        let ids = platform.get_devices(CL_DEVICE_TYPE_ALL);
        let usable = ids.iter().flatten().map(|&id| Device::new(id)).filter(|device| {
            device.available().unwrap_or(false) && device.compiler_available().unwrap_or(false)
        });
        for device in usable {
            let found = describe(&name, &device, &listing.devices[first..]);
            listing.devices.push(found);
            handles.push(device);
        }
        if handles.len() == first {
            listing.faults.push(match ids {
                Ok(_) => format!("the OpenCL platform {name} has no usable device"),
                Err(error) => cannot(&format!("list the devices of {name}"))(error),
            });
        }
    }
    (listing, handles)
}

fn describe(platform: &str, device: &Device, earlier: &[Found]) -> Found {
    let class = match device.dev_type().unwrap_or_default() {
        bits if bits & CL_DEVICE_TYPE_CPU != 0 => Class::Cpu,
        bits if bits & CL_DEVICE_TYPE_GPU != 0 => Class::Gpu,
        _ => Class::Other,
    };
    let vendor = device.vendor_id().unwrap_or_default();
    let extensions = device.extensions().unwrap_or_default();
    // Some drivers abort on a question that they do not know.
    let ask = |extension: &str, what| extensions.contains(extension).then(|| device.get_data(what).ok())?;
    let word = |bytes: &[u8], n: usize| Some(u32::from_ne_bytes(*bytes.as_chunks().0.get(n)?));
    let standard = || {
        let info = ask("cl_khr_pci_bus_info", CL_DEVICE_PCI_BUS_INFO_KHR)?;
        Some([word(&info, 0)?, word(&info, 1)?, word(&info, 2)?])
    };
    let nvidia = || {
        let domain = word(&ask("cl_nv_device_attribute_query", CL_DEVICE_PCI_DOMAIN_ID_NV)?, 0)?;
        Some([domain, device.pci_bus_id_nv().ok()?, device.pci_slot_id_nv().ok()? >> 3])
    };
    let amd = || {
        let topology = ask("cl_amd_device_attribute_query", CL_DEVICE_TOPOLOGY_AMD)?;
        Some([0, u32::from(*topology.get(21)?), u32::from(*topology.get(22)?)])
    };
    let uuid = ask("cl_khr_device_uuid", CL_DEVICE_UUID_KHR).and_then(|bytes| bytes.try_into().ok());
    Found {
        platform: platform.to_owned(),
        name: device.name().unwrap_or_default().trim().to_owned(),
        class,
        vendor,
        rank: earlier.iter().filter(|other| (other.class, other.vendor) == (class, vendor)).count(),
        memory: device.global_mem_size().ok(),
        uuid: uuid.filter(|uuid| *uuid != [0; 16]),
        address: standard().or_else(nvidia).or_else(amd),
    }
}
