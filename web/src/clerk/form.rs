//! A form with files, which stream into a clerk's folder. It makes only folders and plain files there, so no name can
//! lead out through a link.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::extract::multipart::{Field, MultipartError};
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use futures::StreamExt;
use tokio::fs::{self, File};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::work::FILES;
use super::{Clerk, Clerks};
use crate::api::Answer;
use crate::gate::Account;
use crate::problem::Problem;

const BYTES_MAX: u64 = 4 << 30;
/// Of files, folders and fields together.
const ENTRIES_MAX: usize = 50_000;
const STEPS_MAX: usize = 32;
const TEXT_BYTES_MAX: usize = 1 << 20;
/// The parser keeps in memory what it cannot give out yet, such as a part's headers.
const UNPARSED_BYTES_MAX: usize = 4 << 20;
/// The node may need the same disk.
const FREE_BYTES_MIN: u64 = 256 << 20;
const SILENCE_MAX: Duration = Duration::from_secs(60);
const TIME_MAX: Duration = Duration::from_secs(2 * 3600);
/// What a file or a folder takes on a disk, beside its bytes.
const ENTRY_BYTES: u64 = 4096;

pub struct Form {
    pub clerk: Clerk,
    /// In their order, without the empty ones.
    pub fields: Vec<(String, String)>,
    pub has_files: bool,
}

struct Receiver<'a> {
    clerks: &'a Clerks,
    user: &'a str,
    form: Form,
    folders: HashSet<PathBuf>,
    entries: usize,
    bytes: u64,
    text_bytes: usize,
    /// What has come since the parser last gave something out.
    unparsed: Arc<AtomicUsize>,
}

impl Form {
    /// A request without a body is an empty form.
    pub async fn receive(clerks: &Clerks, account: &Account, request: Request) -> Answer<Self> {
        let form = Self { clerk: clerks.hire(account).await?, fields: Vec::new(), has_files: false };
        if !request.headers().contains_key(CONTENT_TYPE) {
            return Ok(form);
        }
        let (user, folders, unparsed) = (account.user(), HashSet::new(), Arc::default());
        let mut receiver =
            Receiver { clerks, user, form, folders, entries: 0, bytes: 0, text_bytes: 0, unparsed };
        let late = |_| too_slow(&format!("it has taken {} hours", TIME_MAX.as_secs() / 3600));
        timeout(TIME_MAX, receiver.take_all(request)).await.map_err(late)??;
        Ok(receiver.form)
    }
}

impl Receiver<'_> {
    async fn take_all(&mut self, request: Request) -> Answer<()> {
        let unparsed = self.unparsed.clone();
        let ration = move |chunk: Result<axum::body::Bytes, axum::Error>| {
            let chunk = chunk.map_err(io::Error::other)?;
            let is_modest = unparsed.fetch_add(chunk.len(), Ordering::Relaxed) < UNPARSED_BYTES_MAX;
            is_modest.then_some(chunk).ok_or_else(|| io::Error::other("a part's headers have no end"))
        };
        let mut request = request.map(|body| Body::from_stream(body.into_data_stream().map(ration)));
        DefaultBodyLimit::disable().apply(&mut request);
        let mut parts = Multipart::from_request(request, &()).await.map_err(|_| {
            Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must be multipart/form-data")
        })?;
        while let Some(part) = heard(&self.unparsed, parts.next_field()).await? {
            match part.file_name().map(unescaped) {
                // A form sends its empty file fields too.
                Some(name) if name.is_empty() => self.count_entry()?,
                Some(name) => self.take_file(&name, part).await?,
                None => self.take_text(part).await?,
            }
        }
        Ok(())
    }

    async fn take_text(&mut self, mut part: Field<'_>) -> Answer<()> {
        self.count_entry()?;
        let (name, mut bytes) = (part.name().unwrap_or_default().to_owned(), Vec::new());
        self.text_bytes += name.len();
        while self.text_bytes <= TEXT_BYTES_MAX {
            let Some(chunk) = heard(&self.unparsed, part.chunk()).await? else {
                let text = String::from_utf8(bytes)
                    .map_err(|_| Problem::bad(format!("`{name:.80}` is not UTF-8")))?;
                // Browsers send each end of a line so.
                self.form.fields.extend((!text.is_empty()).then(|| (name, text.replace("\r\n", "\n"))));
                return Ok(());
            };
            self.text_bytes += chunk.len();
            bytes.extend(chunk);
        }
        Err(too_large(format!("a form's texts may have at most {} MiB", TEXT_BYTES_MAX >> 20)))
    }

    async fn take_file(&mut self, name: &str, mut part: Field<'_>) -> Answer<()> {
        let failure = |error: io::Error| match error.kind() {
            ErrorKind::AlreadyExists | ErrorKind::NotADirectory => {
                Problem::bad(format!("{name:.200?} is uploaded twice, or lies within another file"))
            }
            ErrorKind::InvalidInput | ErrorKind::InvalidFilename => {
                Problem::bad(format!("{name:.200?} cannot be a file's name"))
            }
            _ => Problem::internal(format!("the node cannot keep {name:.200?}: {error}")),
        };
        let (within, root) = (inside(name)?, self.form.clerk.folder.join(FILES));
        let mut folders = Vec::from_iter(within.ancestors().skip(1));
        folders.retain(|folder| !folder.as_os_str().is_empty() && self.folders.insert(folder.to_path_buf()));
        for folder in folders.into_iter().rev() {
            self.count_entry()?;
            fs::create_dir(root.join(folder)).await.map_err(failure)?;
        }
        self.count_entry()?;
        let mut file = File::create_new(root.join(&within)).await.map_err(failure)?;
        while let Some(chunk) = heard(&self.unparsed, part.chunk()).await? {
            self.count_bytes(chunk.len() as u64)?;
            file.write_all(&chunk).await.map_err(failure)?;
        }
        self.form.has_files = true;
        file.flush().await.map_err(failure)
    }

    fn count_entry(&mut self) -> Answer<()> {
        self.entries += 1;
        if self.entries > ENTRIES_MAX {
            return Err(too_large(format!("an upload may have at most {ENTRIES_MAX} files and folders")));
        }
        self.count_bytes(ENTRY_BYTES)
    }

    /// Takes a share of the room for each MiB that is begun.
    fn count_bytes(&mut self, more: u64) -> Answer<()> {
        let (before, clerk) = (self.bytes.div_ceil(1 << 20), &mut self.form.clerk);
        self.bytes += more;
        if self.bytes > BYTES_MAX {
            return Err(too_large(format!("an upload may have at most {} GiB", BYTES_MAX >> 30)));
        }
        for _ in before..self.bytes.div_ceil(1 << 20) {
            let disk = rustix::fs::statvfs(&clerk.folder);
            if disk.is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < FREE_BYTES_MIN) {
                let cause = "the node's disk for temporary files is nearly full";
                return Err(Problem::new(StatusCode::INSUFFICIENT_STORAGE, cause));
            }
            clerk.shares.push(self.clerks.room.take(self.user)?);
        }
        Ok(())
    }
}

async fn heard<T>(
    unparsed: &AtomicUsize,
    next: impl Future<Output = Result<T, MultipartError>>,
) -> Answer<T> {
    let silent = |_| too_slow(&format!("nothing has come for {} s", SILENCE_MAX.as_secs()));
    let next = timeout(SILENCE_MAX, next).await.map_err(silent)?;
    unparsed.store(0, Ordering::Relaxed);
    next.map_err(|error| Problem::bad(format!("the form is malformed or cut short: {}", error.body_text())))
}

/// Browsers and curl write these three so, and no others.
fn unescaped(name: &str) -> String {
    name.replace("%22", "\"").replace("%0D", "\r").replace("%0A", "\n")
}

fn inside(name: &str) -> Answer<PathBuf> {
    let path = PathBuf::from_iter(Path::new(name).components().filter(|step| *step != Component::CurDir));
    let is_plain = path.components().all(|step| matches!(step, Component::Normal(_)));
    match is_plain && (1..=STEPS_MAX).contains(&path.iter().count()) {
        true => Ok(path),
        false => Err(Problem::bad(format!(
            "{name:.200?} must be a relative path without `..`, at most {STEPS_MAX} folders deep"
        ))),
    }
}

fn too_large(cause: String) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
}

fn too_slow(cause: &str) -> Problem {
    Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the upload is given up, since {cause}"))
}
