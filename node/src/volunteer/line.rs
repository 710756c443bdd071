//! A line's bytes: a frame for each message, and after some of them blocks. A lender reads within the limits here.

use std::io;
use std::mem;
use std::sync::Arc;

use ride_site::lending::{Ending, FromVolunteer, LoanId, ToVolunteer};
use ride_site::{Block, BlockId, Bytes, INLINE_BYTES_MAX, Made};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::io::{InspectReader, SyncIoBridge};

use crate::local::Store;
use crate::net::transfer::Cutter;
use crate::net::{Wire, frame};

pub const FRAME_BYTES_MAX: usize = 80 << 10;
pub const LOG_BYTES_MAX: usize = 64 << 10;
/// For the results of one closure, which also take at most a part of the free disk.
const RESULT_BYTES_MAX: u64 = 4 << 30;
const ROOM_DIVISOR: u64 = 4;
const FOLDER_BYTES_MAX: u64 = 256 << 20;
const PIECES_MAX: usize = 20_000;
const NAME_BYTES_MAX: usize = 255;
/// So many bytes of a long message show that its sender is alive.
const PROGRESS_BYTES: usize = 64 << 10;

type Inspector = Box<dyn FnMut(&[u8]) + Send>;

pub struct Reader(BufReader<InspectReader<ReadHalf<Wire>, Inspector>>);

pub struct Writer(WriteHalf<Wire>);

/// Stored blocks that are freed with it, unless their new owner [keeps](Self::keep) them.
pub struct Cargo {
    store: Arc<Store>,
    blocks: Vec<BlockId>,
}

/// A part of a closure's results.
#[derive(Serialize, Deserialize)]
enum Piece {
    /// With a name it is an entry of the last scatter. Without bytes, a block stream follows.
    Block {
        name: Option<String>,
        inline: Option<(Bytes, bool)>,
    },
    Scatter,
    Unwritten,
    /// The last.
    Labels(Option<String>),
}

/// Dropping the cutter ends the line, and with it any transfer.
pub fn open(wire: Wire, heard: impl Fn() + Send + 'static) -> io::Result<(Reader, Writer, Cutter)> {
    let (cutter, mut count) = (Cutter::of(&wire)?, 0);
    let inspect: Inspector = Box::new(move |bytes| {
        count += bytes.len();
        if count >= PROGRESS_BYTES {
            count = 0;
            heard();
        }
    });
    let (reader, writer) = tokio::io::split(wire);
    Ok((Reader(BufReader::new(InspectReader::new(reader, inspect))), Writer(writer), cutter))
}

impl Cargo {
    pub fn new(store: &Arc<Store>, blocks: impl IntoIterator<Item = BlockId>) -> Self {
        Self { store: store.clone(), blocks: blocks.into_iter().collect() }
    }

    pub fn keep(mut self) {
        self.blocks.clear();
    }
}

impl Drop for Cargo {
    fn drop(&mut self) {
        self.blocks.iter().for_each(|&block| self.store.free(block));
    }
}

impl Writer {
    pub async fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        frame::send(&mut self.0, value).await
    }

    /// Each block is checked first, or a damaged one would break the line and count against the volunteer.
    pub async fn tell_volunteer(
        mut self,
        store: &Arc<Store>,
        message: ToVolunteer,
        spoilt: impl Fn(BlockId),
    ) -> io::Result<Self> {
        self.send(&message).await?;
        let ToVolunteer::Loan(_, blocks) = message else { return Ok(self) };
        for stored in blocks {
            let (theirs, id) = (store.clone(), stored.id);
            store.doubt(id);
            let is_sound = tokio::task::spawn_blocking(move || theirs.check(&stored).is_ok()).await?;
            if !is_sound {
                spoilt(id);
            }
            self.send(&is_sound).await?;
            if is_sound {
                self = self.send_block(store, id).await?;
            }
        }
        Ok(self)
    }

    pub async fn tell_lender(mut self, store: &Arc<Store>, mut message: FromVolunteer) -> io::Result<Self> {
        let mut pieces = Vec::new();
        if let FromVolunteer::Done { ending, .. } = &mut message
            && let Ending::Made(made) = ending
        {
            match cut_up(mem::take(made)) {
                Some(all) => pieces = all,
                None => *ending = Ending::Failed("its results are more than a volunteer may send".to_owned()),
            }
        }
        frame::write(&mut self.0, &frame::encode(&message)?).await?;
        for (piece, block) in pieces {
            frame::write(&mut self.0, &frame::encode(&piece)?).await?;
            if let Some(block) = block {
                self = self.send_block(store, block).await?;
            }
        }
        self.0.flush().await?;
        Ok(self)
    }

    async fn send_block(mut self, store: &Arc<Store>, block: BlockId) -> io::Result<Self> {
        let store = store.clone();
        on_a_thread(move || store.send(block, SyncIoBridge::new(&mut self.0)).map(|()| self)).await
    }
}

impl Reader {
    pub async fn receive<T: serde::de::DeserializeOwned>(&mut self) -> io::Result<T> {
        frame::receive(&mut self.0, FRAME_BYTES_MAX).await
    }

    pub async fn hear_lender(mut self, store: &Arc<Store>) -> io::Result<(Self, ToVolunteer, Cargo)> {
        let (message, mut cargo) =
            (frame::receive(&mut self.0, frame::BYTES_MAX).await?, Cargo::new(store, []));
        for stored in if let ToVolunteer::Loan(_, blocks) = &message { blocks.clone() } else { Vec::new() } {
            if self.receive().await? {
                let receive = move || {
                    cargo.store.receive(&stored, SyncIoBridge::new(&mut self.0))?;
                    cargo.blocks.push(stored.id);
                    Ok((self, cargo))
                };
                (self, cargo) = on_a_thread(receive).await?;
            }
        }
        Ok((self, message, cargo))
    }

    /// `is_owed` hears once of each answer, before any result of it is stored.
    pub async fn hear_volunteer(
        mut self,
        store: &Arc<Store>,
        is_owed: impl FnOnce(LoanId) -> bool,
    ) -> io::Result<(Self, FromVolunteer, Cargo)> {
        let (mut message, mut cargo) = (self.receive().await?, Cargo::new(store, []));
        let made = match &mut message {
            FromVolunteer::Done { loan, .. } if !is_owed(*loan) => return Err(breach("it answers no loan")),
            FromVolunteer::Done { ending: Ending::Made(made), .. } => made,
            _ => return Ok((self, message, cargo)),
        };
        let mut bytes_left = None;
        for _ in 0..=PIECES_MAX {
            let (name, block) = match self.receive().await? {
                Piece::Block { name, inline: Some((bytes, executable)) }
                    if bytes.len() <= INLINE_BYTES_MAX =>
                {
                    (name, Block::Inline { bytes, executable })
                }
                Piece::Block { inline: Some(_), .. } => {
                    return Err(breach("a block is too large to be inline"));
                }
                Piece::Block { name, inline: None } => {
                    let ingest = move || {
                        let most =
                            || RESULT_BYTES_MAX.min(cargo.store.room().unwrap_or(u64::MAX) / ROOM_DIVISOR);
                        let mut bytes =
                            io::Read::take(SyncIoBridge::new(&mut self.0), bytes_left.unwrap_or_else(most));
                        let block = cargo.store.ingest_untrusted(&mut bytes, FOLDER_BYTES_MAX)?;
                        cargo.blocks.extend(block.stored().map(|stored| stored.id));
                        let left = bytes.limit();
                        Ok((self, cargo, block, Some(left)))
                    };
                    let block;
                    (self, cargo, block, bytes_left) = on_a_thread(ingest).await?;
                    (name, block)
                }
                piece @ (Piece::Scatter | Piece::Unwritten) => {
                    made.push(if matches!(piece, Piece::Scatter) {
                        Made::Many(Vec::new())
                    } else {
                        Made::Unwritten
                    });
                    continue;
                }
                Piece::Labels(labels) => {
                    made.extend(labels.map(Made::Labels));
                    return Ok((self, message, cargo));
                }
            };
            match (name, made.last_mut()) {
                (None, _) => made.push(Made::One(block)),
                (Some(name), Some(Made::Many(entries))) if name.len() <= NAME_BYTES_MAX => {
                    entries.push((name, block))
                }
                (Some(_), _) => return Err(breach("an entry has no scatter, or no file's name")),
            }
        }
        Err(breach("its results have too many parts"))
    }
}

/// Each piece comes with the block that follows it. `None` if a lender would refuse them.
fn cut_up(made: Vec<Made>) -> Option<Vec<(Piece, Option<BlockId>)>> {
    // The streams' own bytes count too.
    let fits = |bytes: u64, most: u64| bytes <= most - most / 16;
    let blocks = || made.iter().flat_map(Made::blocks);
    let is_small = fits(blocks().map(Block::size).sum(), RESULT_BYTES_MAX)
        && blocks().all(|block| !block.is_folder() || fits(block.size(), FOLDER_BYTES_MAX));
    let piece = |name, block: Block| match block {
        Block::Inline { bytes, executable } => {
            (Piece::Block { name, inline: Some((bytes, executable)) }, None)
        }
        block => (Piece::Block { name, inline: None }, block.stored().map(|stored| stored.id)),
    };
    let (mut pieces, mut labels) = (Vec::new(), None);
    for made in made {
        match made {
            Made::One(block) => pieces.push(piece(None, block)),
            Made::Many(entries) => {
                pieces.push((Piece::Scatter, None));
                pieces.extend(entries.into_iter().map(|(name, block)| piece(Some(name), block)));
            }
            Made::Unwritten | Made::Published(_) => pieces.push((Piece::Unwritten, None)),
            Made::Labels(text) => labels = Some(text),
        }
    }
    pieces.push((Piece::Labels(labels), None));
    (is_small && pieces.len() <= PIECES_MAX).then_some(pieces)
}

/// Slow volunteers must not use up the pool of threads that members' transfers share.
async fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let ((sender, receiver), runtime) = (oneshot::channel(), Handle::current());
    std::thread::Builder::new().name("line".into()).spawn(move || {
        let _runtime = runtime.enter();
        sender.send(work()).ok();
    })?;
    receiver.await.map_err(io::Error::other)?
}

fn breach(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}
