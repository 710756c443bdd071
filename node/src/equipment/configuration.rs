//! A node's configuration file. `docs/devices.md` is its manual.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, anyhow, ensure};
use ride_overlay::DeviceKind;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use super::gpus::Vendor;
use super::isolation::Isolation;

const VERSION: u32 = 1;
const FILE_BYTES_MAX: u64 = 1 << 20;
/// Every member hears of these.
const DEVICES_MAX: usize = 1024;
const NAME_BYTES_MAX: usize = 200;
const PROBE_SECONDS: u64 = 10;
const BUILT_IN: [&str; 6] = ["linux", "system", "home", "c", "python", "opencl"];

pub type Variables = BTreeMap<String, String>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Configuration {
    version: Option<u32>,
    pub(super) memory: Option<Size>,
    pub(super) opencl: Option<bool>,
    probe_seconds: Option<u64>,
    /// If given, they stand in for those that the node would find.
    pub(super) gpu: Option<Vec<DeclaredGpu>>,
    pub(super) executor: BTreeMap<String, PlugIn>,
    pub(super) isolation: Isolation,
    /// What commands are relative to.
    #[serde(skip)]
    pub(super) folder: PathBuf,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeclaredGpu {
    pub name: Option<String>,
    pub vendor: Vendor,
    id: Option<String>,
    pub memory: Option<Size>,
    pub domain: Option<usize>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlugIn {
    pub command: Vec<String>,
    #[serde(default)]
    pub environment: Variables,
    /// Whether it runs on the node's GPUs.
    #[serde(default)]
    pub gpus: bool,
    #[serde(default)]
    pub device: Vec<Offer>,
}

/// A device that a plug-in offers.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    pub name: String,
    pub kind: Option<DeviceKind>,
    pub memory: Option<Size>,
    pub domain: Option<usize>,
    #[serde(default)]
    pub environment: Variables,
}

#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

impl Configuration {
    /// Reads the `given` file, else `$RIDE_CONFIG`, else the one in the usual place if it exists.
    pub fn load(given: Option<&Path>) -> anyhow::Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let usual = || {
            let folder = variable("XDG_CONFIG_HOME").filter(|path| path.is_absolute());
            let file = folder.or_else(|| Some(env::home_dir()?.join(".config")))?.join("ride/node.toml");
            file.exists().then_some(file)
        };
        let Some(file) = given.map(Path::to_owned).or_else(|| variable("RIDE_CONFIG")).or_else(usual) else {
            return Ok(Self::default());
        };
        let read = || {
            let mut text = String::new();
            File::open(&file)?.take(FILE_BYTES_MAX + 1).read_to_string(&mut text)?;
            ensure!(text.len() as u64 <= FILE_BYTES_MAX, "it has more than {} MiB", FILE_BYTES_MAX >> 20);
            let (file, mut configuration) = (path::absolute(&file)?, Self::parse(&text)?);
            configuration.folder = file.parent().ok_or(io::Error::from(io::ErrorKind::IsADirectory))?.into();
            configuration.isolation.settle(&file);
            Ok(configuration)
        };
        read().with_context(|| format!("cannot use the configuration {}", file.display()))
    }

    /// The names of its plug-ins.
    pub fn executors(&self) -> Vec<String> {
        self.executor.keys().cloned().collect()
    }

    /// With the bytes that the command line gives, if it does.
    pub fn with_memory(self, bytes: Option<u64>) -> Self {
        Self { memory: bytes.map(Size).or(self.memory), ..self }
    }

    /// For a volunteer's machine. `wrapper` has the words that go before every command of confined code, if any.
    pub fn for_volunteer(mut self, wrapper: &[String]) -> anyhow::Result<Self> {
        self.isolation.volunteer(wrapper).map(|()| self)
    }

    pub(super) fn probe_time(&self) -> Duration {
        Duration::from_secs(self.probe_seconds.unwrap_or(PROBE_SECONDS))
    }

    pub(super) fn parse(text: &str) -> anyhow::Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let configuration: Self = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!("line {}: {}", 1 + before.matches('\n').count(), error.message())
        })?;
        configuration.check().map(|()| configuration)
    }

    fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.version.is_none_or(|version| version == VERSION),
            "this node reads only `version = {VERSION}`"
        );
        ensure!(
            self.probe_seconds.is_none_or(|n| (1..=3600).contains(&n)),
            "`probe_seconds` must be from 1 to 3600"
        );
        let (gpus, mut ids) = (self.gpu.as_deref().unwrap_or_default(), HashSet::new());
        for (position, gpu) in gpus.iter().enumerate() {
            let id = gpu.id(position);
            gpu.name.iter().chain([&id]).try_for_each(|name| check_name(name))?;
            ensure!(
                !id.contains([',', ' ']),
                "the GPU id `{id}` has a comma or a space; declare each GPU by itself"
            );
            ensure!(ids.insert(format!("{} {id}", gpu.vendor)), "two GPUs have the id `{id}`");
        }
        for (name, plug_in) in &self.executor {
            plug_in.check(name).with_context(|| format!("in the executor `{}`", name.escape_debug()))?;
        }
        self.isolation.check().context("in `[isolation]`")?;
        let offers: usize = self.executor.values().map(|plug_in| plug_in.device.len() + 1).sum();
        ensure!(gpus.len() + offers <= DEVICES_MAX, "it has more than {DEVICES_MAX} devices and executors");
        Ok(())
    }
}

impl DeclaredGpu {
    pub fn id(&self, position: usize) -> String {
        self.id.clone().unwrap_or_else(|| position.to_string())
    }
}

impl PlugIn {
    fn check(&self, name: &str) -> anyhow::Result<()> {
        let is_word = ride_closure::parse_name(name).is_ok_and(|(family, _)| family == name);
        ensure!(
            is_word && name.len() <= NAME_BYTES_MAX,
            "its name must be one word that a program can spell"
        );
        ensure!(!BUILT_IN.contains(&name), "that is the name of a built-in executor");
        ensure!(self.command.first().is_some_and(|program| !program.is_empty()), "its `command` is empty");
        ensure!(!self.command.concat().contains('\0'), "its `command` has a NUL character");
        self.device.iter().try_for_each(|offer| check_name(&offer.name))?;
        for (name, value) in self.device.iter().flat_map(|offer| &offer.environment).chain(&self.environment)
        {
            let is_sound = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
            ensure!(is_sound, "`{}` cannot be set in an environment", name.escape_debug());
        }
        Ok(())
    }
}

fn check_name(name: &str) -> anyhow::Result<()> {
    let is_sound = (1..=NAME_BYTES_MAX).contains(&name.len()) && !name.contains(char::is_control);
    ensure!(
        is_sound,
        "`{:.40}` must have 1 to {NAME_BYTES_MAX} bytes, and no control character",
        name.escape_debug().to_string()
    );
    Ok(())
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(0))
    }
}

impl Visitor<'_> for Size {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a size, such as \"8G\"")
    }

    fn visit_i64<E: Error>(self, bytes: i64) -> Result<Self, E> {
        self.visit_str(&bytes.to_string())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        super::parse_size(text).map(Self).map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_from_windows_reads_like_a_clean_one() {
        let text = "\u{feff}memory = '2G'\r\n[executor.fpga]\r\ncommand = ['a']\r\n";
        let configuration = Configuration::parse(text).unwrap();
        assert_eq!(
            (configuration.executors(), configuration.memory.unwrap().0),
            (vec!["fpga".into()], 2 << 30)
        );
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, why) in [
            ("opencl = true\nmemroy = 1", "line 2: unknown field `memroy`, expected one of"),
            ("memory = '8 apples'", "line 1: `8 apples` is no size"),
            ("memory = true", "expected a size"),
            ("version = 2", "reads only `version = 1`"),
            ("probe_seconds = 0", "from 1 to 3600"),
            ("[[gpu]]\n[[gpu]]\nid = '0'", "two GPUs have the id `0`"),
            ("[[gpu]]\nid = '0,1'", "has a comma"),
            ("[[gpu]]\nvendor = 'acme'", "line 2: unknown variant `acme`"),
            ("[executor.a]", "missing field `command`"),
            ("[executor.a]\ncommand = []", "in the executor `a`: its `command` is empty"),
            ("[executor.python]\ncommand = ['a']", "built-in"),
            ("[executor.my-fpga]\ncommand = ['a']", "one word"),
            ("[executor.a]\ncommand = ['a']\nenvironment = { 'A=' = '' }", "`A=` cannot be set"),
            ("[executor.a]\ncommand = ['a']\ndevice = [{ name = '' }]", "1 to 200 bytes"),
            ("[executor.a", "line 1: "),
            ("[isolation]\nread = ['/']", "in `[isolation]`: `/` cannot be shared"),
            ("[isolation]\nwrite = ['/proc/1']", "`/proc/1` cannot be shared"),
            ("[isolation]\nenvironment = ['A=1']", "`A=1` is no variable's name"),
        ] {
            let error = format!("{:#}", Configuration::parse(text).unwrap_err());
            assert!(error.contains(why), "{text}: {error}");
        }
    }
}
