//! NVIDIA's and AMD's GPUs, whether or not OpenCL shows them, and the variables that hide them from a process.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fmt};

use data_encoding::HEXLOWER;
use ride_executors::opencl::{Class, Found};
use serde::Deserialize;

use super::configuration::DeclaredGpu;
use super::{apart, tools};

pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
/// Like [`CUDA`] on AMD's GPUs, these two count among those that [`ROCR`] leaves.
const HIP: &str = "HIP_VISIBLE_DEVICES";
const ORDINAL: &str = "GPU_DEVICE_ORDINAL";

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
}

#[derive(Clone, Debug, Default)]
pub struct Gpu {
    pub name: Option<String>,
    pub vendor: Vendor,
    /// What stands for it in its vendor's variable.
    pub id: String,
    /// As that variable spells it: `GPU-…`.
    pub uuid: String,
    pub memory: Option<u64>,
    /// Its PCI domain, bus and slot.
    pub address: Option<[u32; 3]>,
    /// If it is declared.
    pub domain: Option<usize>,
}

impl Vendor {
    pub fn of(found: &Found) -> Option<Self> {
        match (found.class, found.vendor) {
            (Class::Gpu, 0x10de) => Some(Self::Nvidia),
            (Class::Gpu, 0x1002) => Some(Self::Amd),
            _ => None,
        }
    }
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Nvidia { "NVIDIA" } else { "AMD" })
    }
}

impl Gpu {
    pub fn declared((position, gpu): (usize, &DeclaredGpu)) -> Self {
        let (id, memory) = (gpu.id(position), gpu.memory.map(|size| size.0));
        let (name, vendor, domain) = (gpu.name.clone(), gpu.vendor, gpu.domain);
        Self { name, vendor, uuid: id.clone(), id, memory, address: None, domain }
    }

    pub fn is(&self, found: &Found) -> bool {
        let has_uuid = id_of(found).is_some_and(|(_, uuid)| uuid == self.uuid);
        found.class == Class::Gpu && (has_uuid || self.address.is_some() && self.address == found.address)
    }
}

/// For a GPU that only OpenCL shows.
pub fn id_of(found: &Found) -> Option<(Vendor, String)> {
    let vendor = Vendor::of(found).filter(|&vendor| vendor == Vendor::Nvidia)?;
    let hex = HEXLOWER.encode(&found.uuid?);
    Some((vendor, ["GPU", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")))
}

/// Those that this process may use, and why NVIDIA's could not be listed.
pub fn find(limit: Duration) -> (Vec<Gpu>, Option<String>) {
    let variable = |name| env::var(name).ok();
    let listed = tools::find("nvidia-smi".as_ref(), Path::new("")).map(|program| {
        let query = ["--query-gpu=uuid,pci.bus_id,memory.total,name", "--format=csv,noheader,nounits"];
        apart::output(Command::new(program).args(query), limit)
    });
    let (nvidia, fault) = match listed {
        Some(Ok(table)) => (table.lines().filter_map(nvidia_row).collect(), None),
        Some(Err(why)) => (Vec::new(), Some(format!("nvidia-smi {why}"))),
        None => (nvidia_files(Path::new("/")), None),
    };
    let amd = visible(amd(Path::new("/")), variable(ROCR));
    let ordinals = variable(HIP).or(variable(ORDINAL)).or(variable(CUDA).filter(|_| nvidia.is_empty()));
    ([visible(nvidia, variable(CUDA)), visible(amd, ordinals)].concat(), fault)
}

/// The variables for a closure that has the GPUs `own`, on a node that has `all`.
pub fn visibility<'a>(
    all: impl Iterator<Item = &'a (Vendor, String)> + Clone,
    own: impl Iterator<Item = &'a (Vendor, String)> + Clone,
) -> Vec<(String, OsString)> {
    let has = |vendor| all.clone().any(|(other, _)| *other == vendor);
    let ids = |vendor| own.clone().filter(move |(other, _)| *other == vendor).map(|(_, id)| id.as_str());
    let mut variables = Vec::new();
    if has(Vendor::Nvidia) {
        variables.push((CUDA, Vec::from_iter(ids(Vendor::Nvidia)).join(",")));
    }
    if has(Vendor::Amd) {
        let ordinals = Vec::from_iter((0..ids(Vendor::Amd).count()).map(|n| n.to_string())).join(",");
        let counted = [HIP, ORDINAL].into_iter().chain(variables.is_empty().then_some(CUDA));
        variables.extend(counted.map(|name| (name, ordinals.clone())));
        variables.push((ROCR, Vec::from_iter(ids(Vendor::Amd)).join(",")));
    }
    variables.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect()
}

/// As the vendors read such a list: positions or starts of UUIDs, up to the first that names nothing.
fn visible(all: Vec<Gpu>, list: Option<String>) -> Vec<Gpu> {
    let Some(list) = list else { return all };
    let named = |word: &str| match word.parse::<usize>() {
        Ok(position) => all.get(position).cloned(),
        Err(_) if word.starts_with("MIG-") => {
            all.first().filter(|gpu| gpu.vendor == Vendor::Nvidia).map(|gpu| {
                let name = gpu.name.as_ref().map(|name| format!("part of {name}"));
                Gpu { name, id: word.to_owned(), uuid: word.replacen("MIG", "GPU", 1), ..Gpu::default() }
            })
        }
        Err(_) => all.iter().find(|gpu| word.len() > "GPU-".len() && gpu.uuid.starts_with(word)).cloned(),
    };
    let mut gpus: Vec<Gpu> = Vec::new();
    for gpu in list.split(',').map(str::trim).map_while(named) {
        if gpus.iter().all(|other| other.id != gpu.id) {
            gpus.push(gpu);
        }
    }
    gpus
}

/// `GPU-5fd4…, 00000000:3B:00.0, 81559, NVIDIA H100`
fn nvidia_row(line: &str) -> Option<Gpu> {
    let [uuid, address, mebibytes, name] = Vec::from_iter(line.splitn(4, ',').map(str::trim))[..] else {
        return None;
    };
    let memory = mebibytes.parse::<u64>().ok().and_then(|count| count.checked_mul(1 << 20));
    uuid.starts_with("GPU-").then(|| Gpu { memory, ..nvidia(uuid, address, name) })
}

fn nvidia(uuid: &str, address: &str, name: &str) -> Gpu {
    let numbers = address.split([':', '.']).take(3).map_while(|hex| u32::from_str_radix(hex, 16).ok());
    let (id, address) = (uuid.to_owned(), Vec::from_iter(numbers).try_into().ok());
    Gpu { name: Some(name.to_owned()), uuid: id.clone(), id, address, ..Gpu::default() }
}

/// From the kernel's driver, for a machine without its tools.
fn nvidia_files(root: &Path) -> Vec<Gpu> {
    let mut gpus = Vec::from_iter(
        nvidia_devices(root).into_iter().filter(|(_, file)| File::open(file).is_ok()).map(|(gpu, _)| gpu),
    );
    gpus.sort_by_key(|gpu| gpu.address);
    gpus
}

/// Each with its device file.
fn nvidia_devices(root: &Path) -> Vec<(Gpu, PathBuf)> {
    let read = |entry: fs::DirEntry| {
        let text = fs::read_to_string(entry.path().join("information")).ok()?;
        let field = |name| text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
        let file = root.join(format!("dev/nvidia{}", field("Device Minor:")?));
        let uuid = field("GPU UUID:").filter(|uuid| !uuid.contains('?'))?;
        Some((nvidia(uuid, field("Bus Location:")?, field("Model:")?), file))
    };
    fs::read_dir(root.join("proc/driver/nvidia/gpus"))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(read)
        .collect()
}

/// What code with the GPUs `own` must be able to open. Only NVIDIA's that are known by their UUIDs can be told from
/// the maker's others: the rest are named by their positions among all.
pub fn device_files(root: &Path, own: &[Option<&(Vendor, String)>]) -> Vec<PathBuf> {
    let within =
        |folder| fs::read_dir(root.join(folder)).into_iter().flatten().flatten().map(|entry| entry.path());
    let begins =
        |path: &Path, start| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start));
    let ids = Vec::from_iter(
        own.iter().flatten().filter(|(vendor, _)| *vendor == Vendor::Nvidia).map(|(_, id)| id),
    );
    let mut files = Vec::new();
    if !ids.is_empty() {
        let (ours, others): (Vec<_>, Vec<_>) =
            nvidia_devices(root).into_iter().partition(|(gpu, _)| ids.contains(&&gpu.id));
        let is_anothers =
            |path: &PathBuf| ours.len() == ids.len() && others.iter().any(|(_, file)| file == path);
        files.extend(within("dev").filter(|path| begins(path, "nvidia") && !is_anothers(path)));
    }
    if ids.len() < own.len() {
        files.extend(within("dev/dri").filter(|path| begins(path, "renderD")).chain([root.join("dev/kfd")]));
    }
    files.sort();
    files
}

/// Those whose device files this process may open, in the order in which ROCm counts them.
fn amd(root: &Path) -> Vec<Gpu> {
    let nodes = root.join("sys/class/kfd/kfd/topology/nodes");
    let read = |node: &Path| {
        let text = fs::read_to_string(node.join("properties")).ok()?;
        let field = |name| {
            let mut fields = text.lines().filter_map(|line| line.split_once(' '));
            fields.find(|(key, _)| *key == name)?.1.parse::<u64>().ok()
        };
        field("simd_count").filter(|&count| count > 0)?;
        let render = format!("renderD{}", field("drm_render_minor")?);
        File::open(root.join("dev/dri").join(&render)).ok()?;
        let card = root.join("sys/class/drm").join(render).join("device");
        let attribute = |name| fs::read_to_string(card.join(name)).ok().map(|text| text.trim().to_owned());
        let address =
            |at: u64| [field("domain").unwrap_or(0), at >> 8 & 0xff, at >> 3 & 0x1f].map(|n| n as u32);
        Some(Gpu {
            name: attribute("product_name").filter(|name| !name.is_empty()),
            vendor: Vendor::Amd,
            uuid: field("unique_id").map(|id| format!("GPU-{id:016x}")).unwrap_or_default(),
            memory: attribute("mem_info_vram_total").and_then(|bytes| bytes.parse().ok()),
            address: field("location_id").map(address),
            ..Gpu::default()
        })
    };
    let nodes = (0_u32..).map(|n| nodes.join(n.to_string())).take_while(|node| node.is_dir());
    nodes
        .filter_map(|node| read(&node))
        .enumerate()
        .map(|(n, gpu)| Gpu { id: n.to_string(), ..gpu })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        root
    }

    #[test]
    fn a_list_of_visible_gpus_ends_at_the_first_word_that_names_none() {
        let rows = ["GPU-aa1, 00000000:3B:00.0, 1024, Big, Fast", "GPU-bb2, 00000001:af:01.0, [N/A], Small"];
        let all: Vec<_> = rows.into_iter().filter_map(nvidia_row).collect();
        assert_eq!((all[0].name.as_deref(), all[0].memory), (Some("Big, Fast"), Some(1 << 30)));
        assert_eq!((all[1].address, all[1].memory), (Some([1, 0xaf, 1]), None));
        let ids = |list: &str| {
            Vec::from_iter(visible(all.clone(), Some(list.into())).into_iter().map(|gpu| gpu.id))
        };
        assert_eq!(ids("1, GPU-aa,1"), ["GPU-bb2", "GPU-aa1"]);
        assert_eq!(ids("0,-1,1"), ["GPU-aa1"]);
        assert_eq!(ids("MIG-1,MIG-2"), ["MIG-1", "MIG-2"]);
        assert!(["", "NoDevFiles", "2"].iter().all(|list| ids(list).is_empty()));
    }

    #[test]
    fn gpus_whose_device_files_are_out_of_reach_do_not_count() {
        let information = |n| {
            format!(
                "Model: \t T4\nGPU UUID: \t GPU-{n}\nBus Location: \t 0000:0{n}:00.0\nDevice Minor: \t {n}\n"
            )
        };
        let properties =
            |minor| format!("simd_count 4\nlocation_id 776\ndrm_render_minor {minor}\nunique_id 255\n");
        let root = tree(&[
            ("proc/driver/nvidia/gpus/a/information", &information(0)),
            ("proc/driver/nvidia/gpus/b/information", &information(1)),
            ("dev/nvidia1", ""),
            ("sys/class/kfd/kfd/topology/nodes/0/properties", "simd_count 0\n"),
            ("sys/class/kfd/kfd/topology/nodes/1/properties", &properties(128)),
            ("sys/class/kfd/kfd/topology/nodes/2/properties", &properties(129)),
            ("dev/dri/renderD129", ""),
        ]);
        let gpus = [nvidia_files(root.path()), amd(root.path())].concat();
        let shown: Vec<_> = gpus.iter().map(|gpu| (&*gpu.id, &*gpu.uuid, gpu.address.unwrap())).collect();
        assert_eq!(shown, [("GPU-1", "GPU-1", [0, 1, 0]), ("0", "GPU-00000000000000ff", [0, 3, 1])]);
    }

    #[test]
    fn code_gets_the_device_files_of_its_own_gpus() {
        let information =
            |n| format!("Model: T4\nGPU UUID: GPU-{n}\nBus Location: 0:{n}:0.0\nDevice Minor: {n}\n");
        let (first, second) = (information(0), information(1));
        let mut files = vec![
            ("proc/driver/nvidia/gpus/a/information", &*first),
            ("proc/driver/nvidia/gpus/b/information", &second),
        ];
        files.extend(
            ["dev/nvidia0", "dev/nvidia1", "dev/nvidiactl", "dev/dri/card0", "dev/dri/renderD128"]
                .map(|path| (path, "")),
        );
        let root = tree(&files);
        let names = |own: &[Option<&(Vendor, String)>]| {
            let files = device_files(root.path(), own);
            Vec::from_iter(files.iter().map(|file| file.file_name().unwrap().to_string_lossy())).join(" ")
        };
        assert_eq!(names(&[]), "");
        assert_eq!(names(&[Some(&(Vendor::Nvidia, "GPU-1".into()))]), "nvidia1 nvidiactl");
        assert_eq!(names(&[Some(&(Vendor::Nvidia, "1".into()))]), "nvidia0 nvidia1 nvidiactl");
        assert_eq!(names(&[Some(&(Vendor::Amd, "0".into()))]), "renderD128 kfd");
    }

    #[test]
    fn the_later_variables_of_amd_count_among_what_the_first_leaves() {
        let all = ["2", "5", "7"].map(|id| (Vendor::Amd, id.to_owned()));
        let expected = [(HIP, "0,1"), (ORDINAL, "0,1"), (CUDA, "0,1"), (ROCR, "5,7")];
        assert_eq!(
            visibility(all.iter(), all[1..].iter()),
            expected.map(|(name, value)| (name.into(), value.into()))
        );
        assert_eq!(visibility([].iter(), [].iter()), []);
    }
}
