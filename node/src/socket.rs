//! The Unix socket in a node's folder. The folder's mode keeps other users out, so its hello only compares
//! protocol versions.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ride_site::codec::PROTOCOL_VERSION;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufStream};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::calls::Services;
use crate::net::HelloError;

pub const FILE_NAME: &str = "socket";
/// The size of `sun_path`, less its closing NUL.
const PATH_BYTES_MAX: usize = 107;
/// A node answers only once its site runs, so this allows for a first join.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(15);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The caller holds the folder's lock, so a socket that is already there is a dead node's.
pub fn listen(dir: &Path) -> io::Result<UnixListener> {
    remove(dir);
    UnixListener::bind(short_path(dir, &File::open(dir)?))
}

/// Call it while the folder is still locked, so that it cannot be a successor's socket.
pub fn remove(dir: &Path) {
    fs::remove_file(dir.join(FILE_NAME)).ok();
}

/// Serves terminals until it is dropped.
pub async fn serve(listener: UnixListener, services: Arc<Services>) {
    let mut sessions = JoinSet::new();
    loop {
        while sessions.try_join_next().is_some() {}
        match listener.accept().await {
            Ok((mut stream, _)) => {
                let services = services.clone();
                sessions.spawn(async move {
                    match greet(&mut stream).await {
                        Ok(()) => services.serve(BufStream::new(stream)).await,
                        Err(error) => tracing::info!("refused a terminal: {error}"),
                    }
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept a terminal: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Both ends have buffers, since a call is several small pieces and each write would wake the other end.
pub async fn connect(dir: &Path) -> Result<BufStream<UnixStream>, HelloError> {
    let opened = File::open(dir)?;
    let mut stream =
        UnixStream::connect(short_path(dir, &opened)).await.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                io::Error::other("none is running there")
            }
            _ => error,
        })?;
    greet(&mut stream).await?;
    Ok(BufStream::new(stream))
}

/// Both ends do the same.
pub async fn greet(stream: &mut UnixStream) -> Result<(), HelloError> {
    stream.write_u32(PROTOCOL_VERSION).await?;
    match tokio::time::timeout(ANSWER_TIME_MAX, stream.read_u32()).await.map_err(|_| HelloError::Silent)?? {
        PROTOCOL_VERSION => Ok(()),
        theirs => Err(HelloError::Version { ours: PROTOCOL_VERSION, theirs }),
    }
}

/// A path that is too long for a socket's address goes through the open folder instead.
fn short_path(dir: &Path, opened: &File) -> PathBuf {
    let path = dir.join(FILE_NAME);
    if path.as_os_str().len() <= PATH_BYTES_MAX {
        return path;
    }
    format!("/proc/self/fd/{}/{FILE_NAME}", opened.as_raw_fd()).into()
}
