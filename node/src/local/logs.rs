//! What a node keeps of a job's closures: their output in `DIR/jobs/JOB/logs`, and the folders of failed ones in
//! `DIR/jobs/JOB/kept`.
//!
//! Each try that prints something gets a line in the job's index, and a [`LogFile`] named by that line's offset.
//! A silent one costs nothing. A log that cannot be written never fails its closure.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ride_closure::{Binding, Output};
use ride_site::{JobId, Task, TypedName};
use serde::{Deserialize, Serialize};

use super::files::{self, Context};
use super::lock;
use super::log_file::LogFile;
use super::turn::Turn;

/// Once a job's logs on this node take this much, no further try gets one.
const JOB_BYTES_MAX: u64 = 256 << 20;
/// What a log takes on the disk beyond its bytes.
const FILE_BYTES: u64 = 4096;
const REPLY_BYTES_MIN: usize = 16 << 10;
const REPLY_BYTES_MAX: usize = 1 << 20;
/// A failure's report shows at most this much of the end of the output.
const END_BYTES_MAX: usize = 4096;
/// The name carries the version of the format: one [`Heading`] a line, as JSON.
const INDEX: &str = "index-1.jsonl";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRequest {
    pub job: JobId,
    /// A result of the closure to show, or `None` for all closures.
    pub name: Option<TypedName>,
    pub cursor: LogCursor,
}

/// How much of one node's logs a reader has had. Begin with the default, and keep one for each node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogCursor {
    /// The offset of the first unread line of the index.
    next: u64,
    /// The earlier logs that may hold more, each with the offset of its first unread byte.
    unfinished: Vec<(u64, u64)>,
    /// The size limit of the next reply, if that is not the usual one.
    room: Option<usize>,
}

impl LogCursor {
    /// For a reader that may want only the beginning. The first reply is small, and each may be twice the last.
    pub fn sparing() -> Self {
        Self { room: Some(REPLY_BYTES_MIN), ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogReply {
    pub chunks: Vec<LogChunk>,
    /// To send with the next request.
    pub cursor: LogCursor,
    /// Whether the reply was cut at its size limit (at most about 1 MiB), so that asking again at once gives more.
    pub more: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogChunk {
    /// The closure, as `Plan::show_results` names it.
    pub closure: String,
    /// Counts from 0.
    pub try_number: u32,
    /// Tells this try's log from the others on its node.
    pub log: u64,
    pub turn: Turn,
    /// Output as the code wrote it, or a line that says how much was dropped. Only a log's last chunk may be empty.
    pub bytes: Vec<u8>,
    pub rest: LogRest,
}

/// What a log has after a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogRest {
    Nothing,
    /// More, which did not fit in the reply.
    Written,
    /// Its closure is running.
    Unknown,
}

pub struct Logs {
    folder: PathBuf,
    job_bytes_max: u64,
    /// The jobs that printed since the node started. A ledger is locked while its job's files are used.
    ledgers: Mutex<HashMap<JobId, Arc<Mutex<Ledger>>>>,
}

#[derive(Default)]
struct Ledger {
    bytes: u64,
    /// Whether the job's cap was reached, and the index says so.
    closed: bool,
    running: HashSet<u64>,
}

#[derive(Serialize, Deserialize)]
struct Heading {
    closure: String,
    try_number: u32,
    #[serde(default)]
    turn: Turn,
    /// The family and segments of each result. `None` for the notice of the job's cap, which every reader gets.
    results: Option<Vec<(String, Binding)>>,
}

impl Logs {
    /// Uses `dir/jobs/JOB/logs` and `dir/jobs/JOB/kept`.
    pub fn open(dir: &Path) -> io::Result<Arc<Self>> {
        Self::with_cap(dir, JOB_BYTES_MAX)
    }

    /// Like [`Logs::open`], with another cap on each job's logs.
    pub fn with_cap(dir: &Path, job_bytes_max: u64) -> io::Result<Arc<Self>> {
        let folder = std::path::absolute(dir.join("jobs"))?;
        files::make_private(&folder)?;
        Ok(Arc::new(Self { folder, job_bytes_max, ledgers: Mutex::default() }))
    }

    /// What this node has past the cursor. It never waits for output: to follow, ask again after a pause.
    pub fn read(&self, request: &LogRequest) -> io::Result<LogReply> {
        let folder = self.logs_of(request.job);
        let room = request.cursor.room.map(|room| room.clamp(REPLY_BYTES_MIN, REPLY_BYTES_MAX));
        let mut reader = Reader {
            logs: self,
            job: request.job,
            chunks: Vec::new(),
            cursor: LogCursor {
                next: request.cursor.next,
                unfinished: Vec::new(),
                room: room.map(|room| 2 * room),
            },
            room: room.unwrap_or(REPLY_BYTES_MAX),
        };
        match File::open(folder.join(INDEX)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            index => index.and_then(|index| reader.read(BufReader::new(index), request)),
        }
        .context(|| format!("cannot read the logs in {}", folder.display()))?;
        Ok(LogReply { chunks: reader.chunks, cursor: reader.cursor, more: reader.room == 0 })
    }

    /// Removes a job's logs and kept folders. It blocks on the disk.
    pub fn forget(&self, job: JobId) {
        lock(&self.ledgers).remove(&job);
        files::discard(&self.logs_of(job));
        files::discard(&self.folder_of(job).join("kept"));
        let _ = fs::remove_dir(self.folder_of(job));
    }

    pub(super) fn begin<'a>(&'a self, task: &'a Task) -> Log<'a> {
        Log { logs: self, task, stream: None, filter: None, sink: Sink::Unopened, end: Vec::new() }
    }

    /// A further log of the task, which has the name of one of its results and is never cut.
    pub(super) fn begin_stream<'a>(&'a self, task: &'a Task, family: &'static str) -> Log<'a> {
        let mut log = self.begin(task);
        log.stream = Some(family);
        log
    }

    /// Moves a failed closure's folder to where it stays until the job is forgotten, and tells where that is.
    pub(super) fn keep_folder(&self, task: &Task, folder: &Path) -> Option<String> {
        let name = task.plan.show_results(task.rule, &task.binding).replace(' ', "+");
        let name: String =
            name.chars().filter(|c| c.is_alphanumeric() || "._+".contains(*c)).take(48).collect();
        let kept = self.folder_of(task.job).join("kept");
        let path = kept.join(format!("{name}-{}", task.attempt.0));
        // Attempts are numbered anew after a restart, so the same closure may have left a folder here.
        files::discard(&path);
        let moved = files::make_private(&kept).and_then(|()| fs::rename(folder, &path));
        moved.inspect_err(|error| tracing::warn!("cannot keep a failed closure's folder: {error}")).ok()?;
        Some(path.display().to_string())
    }

    fn folder_of(&self, job: JobId) -> PathBuf {
        self.folder.join(job.to_string())
    }

    fn logs_of(&self, job: JobId) -> PathBuf {
        self.folder_of(job).join("logs")
    }

    /// Starts a log with its first bytes, and then lists it. The job's ledger must be locked.
    fn add(&self, job: JobId, heading: &Heading, bytes: &[u8], is_whole: bool) -> io::Result<(u64, LogFile)> {
        let folder = self.logs_of(job);
        let open = || File::options().write(true).create(true).truncate(false).open(folder.join(INDEX));
        let index = open().or_else(|_| files::make_private(&folder).and_then(|()| open()))?;
        // A line begins with its own line break too, which ends any that a crash or a full disk left cut.
        let end = index.metadata()?.len();
        let id = end + 1;
        let mut file = LogFile::create(&folder.join(id.to_string()), is_whole)?;
        file.append(bytes)?;
        index.write_all_at(format!("\n{}\n", serde_json::to_string(heading)?).as_bytes(), end)?;
        Ok((id, file))
    }
}

/// Takes output, and gives what is left of it for the log.
pub(super) type Filter<'a> = Box<dyn FnMut(&[u8]) -> Vec<u8> + 'a>;

/// The output of a try that is running.
pub(super) struct Log<'a> {
    logs: &'a Logs,
    task: &'a Task,
    stream: Option<&'static str>,
    pub filter: Option<Filter<'a>>,
    sink: Sink,
    /// The last bytes: more than [`END_BYTES_MAX`] only if the output was longer.
    end: Vec<u8>,
}

enum Sink {
    Unopened,
    Open { id: u64, file: LogFile, ledger: Arc<Mutex<Ledger>> },
    Closed,
}

impl Log<'_> {
    pub fn write(&mut self, bytes: &[u8]) {
        let filtered = self.filter.as_mut().map(|filter| filter(bytes));
        let bytes = match &filtered {
            Some(rest) if rest.is_empty() => return,
            rest => rest.as_deref().unwrap_or(bytes),
        };
        let last = |length: usize| length.saturating_sub(END_BYTES_MAX + 1);
        self.end.extend_from_slice(&bytes[last(bytes.len())..]);
        self.end.drain(..last(self.end.len()));
        if let Err(error) = self.store(bytes) {
            tracing::warn!("cannot write a log in {}: {error}", self.logs.logs_of(self.task.job).display());
            self.close();
        }
    }

    /// The end of the output, from the start of a line where that leaves something.
    pub fn end_of_output(&self) -> String {
        let end = &self.end[..];
        let cut =
            end.trim_ascii_end().iter().position(|&byte| byte == b'\n').filter(|_| end.len() > END_BYTES_MAX);
        String::from_utf8_lossy(cut.map_or(end, |cut| &end[cut + 1..])).into_owned()
    }

    fn store(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.sink {
            Sink::Unopened => self.sink = self.open(bytes)?,
            Sink::Open { file, ledger, .. } => {
                let (mut ledger, held) = (lock(ledger), file.held());
                file.append(bytes)?;
                ledger.bytes += file.held() - held;
            }
            Sink::Closed => {}
        }
        Ok(())
    }

    fn open(&self, bytes: &[u8]) -> io::Result<Sink> {
        let Task { job, plan, rule, binding, try_number, .. } = self.task;
        let shared = lock(&self.logs.ledgers).entry(*job).or_default().clone();
        let mut ledger = lock(&shared);
        if ledger.bytes >= self.logs.job_bytes_max {
            if !std::mem::replace(&mut ledger.closed, true) {
                let closure = "later closures".to_owned();
                let heading = Heading { closure, try_number: 0, turn: Turn::now(), results: None };
                let cap = self.logs.job_bytes_max;
                let notice = format!(
                    "[ride: output dropped, since the job's logs on this node reached {cap} bytes]\n"
                );
                self.logs.add(*job, &heading, notice.as_bytes(), false)?;
            }
            return Ok(Sink::Closed);
        }
        let pattern = |result: &Output| {
            let pattern = result.template.pattern(binding).ok()?;
            Some((plan.families.get(pattern.family.0 as usize)?.clone(), pattern.segments))
        };
        let results = plan.rules[*rule].results.iter().filter_map(pattern);
        let results =
            Some(results.filter(|(family, _)| self.stream.is_none_or(|own| own == family)).collect());
        let heading = Heading {
            closure: self.stream.map_or_else(|| plan.show_results(*rule, binding), str::to_owned),
            try_number: *try_number,
            turn: Turn::of(self.task),
            results,
        };
        let (id, file) = self.logs.add(*job, &heading, bytes, self.stream.is_some())?;
        ledger.bytes += FILE_BYTES + file.held();
        ledger.running.insert(id);
        drop(ledger);
        Ok(Sink::Open { id, file, ledger: shared })
    }

    fn close(&mut self) {
        if let Sink::Open { id, ledger, .. } = std::mem::replace(&mut self.sink, Sink::Closed) {
            lock(&ledger).running.remove(&id);
        }
    }
}

impl Drop for Log<'_> {
    fn drop(&mut self) {
        self.close();
    }
}

impl Heading {
    fn makes(&self, name: &TypedName) -> bool {
        let matches = |(family, segments): &(String, Binding)| {
            *family == name.family
                && segments.len() == name.segments.len()
                && segments
                    .iter()
                    .zip(&name.segments)
                    .all(|(ours, theirs)| ours.as_ref().is_none_or(|ours| ours == theirs))
        };
        self.results.as_ref().is_none_or(|results| results.iter().any(matches))
    }
}

/// Builds one reply.
struct Reader<'a> {
    logs: &'a Logs,
    job: JobId,
    chunks: Vec<LogChunk>,
    cursor: LogCursor,
    room: usize,
}

impl Reader<'_> {
    fn read(&mut self, mut index: BufReader<File>, request: &LogRequest) -> io::Result<()> {
        let mut line = Vec::new();
        for &(id, offset) in &request.cursor.unfinished {
            index.seek(SeekFrom::Start(id))?;
            line.clear();
            index.read_until(b'\n', &mut line)?;
            if let Ok(heading) = serde_json::from_slice(&line) {
                self.read_log(id, heading, offset);
            }
        }
        index.seek(SeekFrom::Start(self.cursor.next))?;
        while self.room > 0 {
            line.clear();
            index.read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") {
                break;
            }
            let id = self.cursor.next;
            self.cursor.next += line.len() as u64;
            if let Ok(heading) = serde_json::from_slice::<Heading>(&line)
                && request.name.as_ref().is_none_or(|name| heading.makes(name))
            {
                self.read_log(id, heading, 0);
            }
        }
        Ok(())
    }

    fn read_log(&mut self, id: u64, Heading { closure, try_number, turn, .. }: Heading, mut offset: u64) {
        let ledger = lock(&self.logs.ledgers).get(&self.job).cloned();
        let ledger = ledger.as_deref().map(lock);
        let path = self.logs.logs_of(self.job).join(id.to_string());
        let read = LogFile::open(&path).and_then(|file| {
            let bytes = file.read(&mut offset, self.room)?;
            let rest = match ledger.is_some_and(|ledger| ledger.running.contains(&id)) {
                true => LogRest::Unknown,
                false if offset < file.total() => LogRest::Written,
                false => LogRest::Nothing,
            };
            Ok((bytes, rest))
        });
        // One damaged log must not hide the others.
        let (bytes, rest) = read.unwrap_or_else(|error| {
            (format!("[ride: cannot read {}: {error}]\n", path.display()).into(), LogRest::Nothing)
        });
        if rest != LogRest::Nothing {
            self.cursor.unfinished.push((id, offset));
        }
        if !bytes.is_empty() || rest == LogRest::Nothing {
            self.room = self.room.saturating_sub(size_of::<LogChunk>() + closure.len() + bytes.len());
            self.chunks.push(LogChunk { closure, try_number, log: id, turn, bytes, rest });
        }
    }
}
