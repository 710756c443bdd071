//! A node's folder: private, locked while the node runs, and holding what the node must remember.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, bail};
use libp2p::identity::Keypair;
use ride_overlay::Member;
use serde::{Deserialize, Serialize};

use crate::ballast::{self, Ballast};
use crate::equipment::slurm::Allocation;
use crate::net::node_id;
use crate::stored_file::{self, Format, ReadError};
use crate::ticket::{Secret, Ticket};
use crate::{books, console};

const STATE: &str = "state";
const LOCK: &str = "lock";
/// The folders that hold a network's data. The books come first, so that a move which is cut short leaves none.
const DATA: [&str; 4] = [books::FOLDER, "blocks", "jobs", "work"];
const STATE_FORMAT: Format = Format { kind: "state", version: 2 };
/// A node that was killed a moment ago holds its lock until the kernel has cleared it away.
const LOCK_TRIES: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(25);

/// It stays locked until the last clone is dropped.
#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    /// Changes last only once [`Folder::save`] has stored them.
    pub state: State,
    _lock: Arc<File>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    /// The private half of the node's libp2p identity.
    key: Secret,
    pub boot: u64,
    /// 0 before the first choice.
    pub port: u16,
    pub network: Option<Network>,
}

/// What a node needs of its network before its site has read the books.
#[derive(Clone, Serialize, Deserialize)]
pub struct Network {
    /// The secret, and the addresses that the node joined through. A founder has none.
    pub ticket: Ticket,
    /// The one that the node was in, where it stays unless it is given another.
    pub cluster: String,
    pub dials_only: bool,
}

/// Where a terminal looks for a node: in that of its Slurm allocation if there is one, and else in the host's.
pub fn default_dir() -> anyhow::Result<PathBuf> {
    let own = default_node_dir(Allocation::of_this_process().as_ref())?;
    if own.exists() { Ok(own) } else { default_node_dir(None) }
}

/// `$RIDE_DIR`, else the user's state folder with the host's name in it, since homes are often shared. So are hosts,
/// among allocations.
pub fn default_node_dir(allocation: Option<&Allocation>) -> anyhow::Result<PathBuf> {
    if let Some(dir) = path_in("RIDE_DIR") {
        return Ok(dir);
    }
    let state = state_dir().context("this user has no home folder: give --dir or set RIDE_DIR")?;
    let job = allocation.map_or(String::new(), |allocation| format!("-slurm-{}", allocation.job));
    Ok(state.join(host_name() + &job))
}

/// RiDE's part of the user's state folder.
pub fn state_dir() -> Option<PathBuf> {
    let state = path_in("XDG_STATE_HOME").filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("ride"))
}

/// The cores that this process may use.
pub fn default_slots() -> u32 {
    let allotted = Allocation::of_this_process().and_then(|allocation| allocation.cores());
    allotted.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32))
}

/// The file that a node removes when it starts, and writes atomically once it is a member.
pub fn ticket_path(dir: &Path) -> PathBuf {
    dir.join("ticket")
}

/// Whether a node has run in this folder, or runs there.
pub fn is_nodes(dir: &Path) -> bool {
    [LOCK, STATE].iter().all(|name| dir.join(name).is_file())
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl Folder {
    /// Makes the folder if need be, locks it, and counts this start.
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let (path, lock) = claim(dir).with_context(|| format!("cannot use the folder {}", dir.display()))?;
        let file = path.join(STATE);
        let mut state = match STATE_FORMAT.read(&file) {
            Ok(state) => state,
            Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
                State { key: Secret::random()?, boot: 0, port: 0, network: None }
            }
            Err(error) => bail!(
                "the file {} {error}; it holds this node's identity, so give another --dir to start a new node",
                file.display()
            ),
        };
        state.boot += 1;
        // A node that died on a full disk needs the room to start again.
        Ballast::of(&path).release();
        Ok(Self { path, state, _lock: Arc::new(lock) })
    }

    /// Absolute, since closures run in folders of their own.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn save(&self) -> anyhow::Result<()> {
        let file = self.path.join(STATE);
        STATE_FORMAT.write(&file, &self.state).with_context(|| format!("cannot write {}", file.display()))
    }

    pub fn key(&self) -> anyhow::Result<Keypair> {
        Ok(Keypair::ed25519_from_bytes(self.state.key.0)?)
    }

    /// This start of the node, with no tag and no address.
    pub fn member(&self, cluster: &str, slots: u32) -> anyhow::Result<Member> {
        let (id, boot) = (node_id(self.key()?.public().to_peer_id()), self.state.boot);
        Ok(Member { boot, slots, ..Member::new(id, cluster, &host_name()) })
    }

    pub fn write_ticket(&self, ticket: &Ticket) -> anyhow::Result<()> {
        let (path, text) = (ticket_path(&self.path), format!("{ticket}\n"));
        let write = || stored_file::replace(&path, &[text.as_bytes()]);
        Ballast::of(&self.path).spend_on(write).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Moves the data of the remembered network, if there is any, out of the way of another's.
    pub fn set_network_aside(&self) -> io::Result<()> {
        if !fs::read_dir(self.path.join(books::FOLDER)).is_ok_and(|mut books| books.next().is_some()) {
            return Ok(());
        }
        let aside = self.path.join(format!("before-{}", self.state.boot));
        DirBuilder::new().recursive(true).mode(0o700).create(&aside)?;
        // With these two, it is a node's folder that can be started again.
        File::create(aside.join(LOCK))?;
        fs::copy(self.path.join(STATE), aside.join(STATE))?;
        for name in DATA.into_iter().filter(|name| self.path.join(name).exists()) {
            fs::rename(self.path.join(name), aside.join(name))?;
        }
        File::open(&aside)?.sync_all()?;
        console::tell(format!(
            "This is another network: the last one's data was moved to {}.",
            aside.display()
        ));
        Ok(())
    }
}

fn claim(dir: &Path) -> anyhow::Result<(PathBuf, File)> {
    if dir.exists() && !dir.is_dir() {
        bail!("it is a file");
    }
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let path = dir.canonicalize()?;
    let metadata = path.metadata()?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o1000 != 0 {
        bail!("it is shared or another user's, and a node's folder must be private: name a new folder in it");
    }
    let foreign = DATA
        .into_iter()
        .chain([STATE, crate::socket::FILE_NAME, ballast::FILE_NAME])
        .find(|name| path.join(name).exists());
    if let Some(name) = foreign.filter(|_| !path.join(LOCK).exists() && !is_state(&path.join(STATE))) {
        bail!(
            "it is not a node's folder, and a node would replace `{name}` in it: name a new or empty folder"
        );
    }
    fs::set_permissions(&path, Permissions::from_mode(0o700))?;
    let lock = File::options().append(true).create(true).open(path.join(LOCK))?;
    for _ in 0..LOCK_TRIES {
        match lock.try_lock() {
            Ok(()) => return Ok((path, lock)),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
            Err(TryLockError::Error(error)) => return Err(error).context("it cannot be locked"),
        }
    }
    bail!("it is in use by another node; give each node its own --dir")
}

fn is_state(file: &Path) -> bool {
    STATE_FORMAT.read::<State>(file).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(dir: &Path) -> String {
        format!("{:#}", Folder::open(dir).err().unwrap())
    }

    #[test]
    fn a_folder_is_private_and_keeps_its_identity_while_boots_count_up() {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        let [first, second] = [(); 2].map(|()| {
            let folder = Folder::open(dir.path()).unwrap();
            folder.save().unwrap();
            folder.member("", 0).unwrap()
        });
        assert_eq!((first.id, first.boot + 1), (second.id, second.boot));
        assert!(first.id.0 < 1 << 48);
        assert_eq!(dir.path().metadata().unwrap().mode() & 0o777, 0o700);
    }

    #[test]
    fn a_folder_in_use_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let _first = Folder::open(dir.path()).unwrap();
        assert!(refusal(dir.path()).contains("in use by another node"));
    }

    #[test]
    fn a_folder_with_a_users_own_work_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("work")).unwrap();
        assert!(refusal(dir.path()).contains("would replace `work`"));
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }

    #[test]
    fn a_damaged_identity_is_named_and_not_replaced() {
        let dir = tempfile::tempdir().unwrap();
        Folder::open(dir.path()).unwrap().save().unwrap();
        fs::write(dir.path().join(STATE), "junk").unwrap();
        assert!(refusal(dir.path()).contains("state is damaged"));
        assert_eq!(fs::read(dir.path().join(STATE)).unwrap(), b"junk");
    }
}
