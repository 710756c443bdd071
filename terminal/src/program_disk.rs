//! The terminal's disk, as the compiler sees it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use ride_closure::{Guard, Host, SOURCE_BYTES_MAX};
use walkdir::WalkDir;

use crate::fence::Fence;
use crate::originals::Originals;
use crate::program::Purpose;

pub fn mentions_devices(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    text.contains("opencl") || text.contains("gpus")
}

pub struct Disk {
    pub program_folder: PathBuf,
    pub fence: Option<Arc<Fence>>,
    pub plug_ins: Vec<String>,
    pub purpose: Purpose,
    pub mentions_devices: bool,
    pub has_events: bool,
}

impl Disk {
    fn data(&self, path: &str, find: fn(&Fence, &str) -> io::Result<PathBuf>) -> io::Result<PathBuf> {
        self.fence.as_ref().map_or_else(|| Ok(path.into()), |fence| find(fence, path))
    }

    fn code(&self, path: &str) -> io::Result<PathBuf> {
        let file = self.program_folder.join(path);
        self.fence.as_ref().map_or(Ok(()), |fence| fence.check_code(&file)).map(|()| file)
    }
}

impl Host for Disk {
    fn list(&mut self, folder: &str) -> io::Result<Vec<OsString>> {
        fs::read_dir(self.data(folder, Fence::listed)?)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn exists(&mut self, path: &str) -> io::Result<bool> {
        fs::exists(self.data(path, Fence::source)?)
    }

    fn read_sheet(&mut self, path: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(self.data(path, Fence::load)?)?
            .take(SOURCE_BYTES_MAX as u64 + 1)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn read_code(&mut self, path: &str, visit: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let root = self.code(path)?;
        let mut visit = |bytes: &[u8]| {
            self.mentions_devices = self.mentions_devices || mentions_devices(bytes);
            visit(bytes);
        };
        if fs::metadata(&root)?.is_file() {
            visit(&fs::read(root)?);
            return Ok(());
        }
        for entry in WalkDir::new(root) {
            let path = entry?.into_path();
            if path.is_file() {
                visit(&fs::read(path)?);
            }
        }
        Ok(())
    }

    fn is_code_file(&mut self, path: &str) -> bool {
        self.code(path).is_ok_and(|file| file.is_file())
    }

    fn plug_ins(&self) -> Vec<String> {
        self.plug_ins.clone()
    }

    fn has_events(&self) -> bool {
        self.has_events
    }

    fn waits_for_nodes(&self) -> bool {
        self.purpose != Purpose::Run
    }

    fn may_lack_data(&self) -> bool {
        self.purpose == Purpose::Sketch
    }

    fn guard_links(&self, links: &[String]) -> Guard {
        let mut originals =
            Originals::of(if self.may_lack_data() || self.fence.is_some() { &[] } else { links });
        Box::new(move |save| originals.danger(save.as_ref()))
    }
}
