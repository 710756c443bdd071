//! The notes on their way to the terminal, in order. Files are copied beside the program, and a thread waits only if it is about
//! to change one that is not yet copied. It never waits for the terminal.

use std::fs::{File, Metadata};
use std::io::{BufWriter, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use rustc_hash::FxHashSet;

use crate::sources::spool::Spool;
use crate::sources::writers::Inode;
use crate::sources::{Content, Note, Sighting};

/// Each holds a descriptor. With so many, the program waits for the disk.
const COPIES_MAX: usize = 256;

pub struct Outbox {
    items: Sender<Item>,
    copies: Arc<Copies>,
    spool: Spool,
    troubles: FxHashSet<String>,
    sender: JoinHandle<()>,
}

enum Item {
    Note(Note),
    Copy(Sighting, File, Metadata),
}

/// The files that are yet to be copied, in order.
#[derive(Default)]
struct Copies(Mutex<Vec<Inode>>, Condvar);

impl Outbox {
    pub fn new(socket: UnixStream, spool: Spool) -> Self {
        let ((items, to_copy), (notes, to_send)) = (mpsc::channel(), mpsc::channel());
        let copies = Arc::<Copies>::default();
        let (shared, folder) = (copies.clone(), spool.clone());
        std::thread::spawn(move || copy(&to_copy, &notes, &shared, &folder));
        let sender = std::thread::spawn(move || send(&to_send, socket));
        Self { items, copies, spool, troubles: <_>::default(), sender }
    }

    pub fn tell(&self, notes: impl IntoIterator<Item = Note>) {
        notes.into_iter().for_each(|note| _ = self.items.send(Item::Note(note)));
    }

    /// Each is told once.
    pub fn trouble(&mut self, trouble: String) {
        if self.troubles.insert(trouble.clone()) {
            self.tell([Note::Trouble(trouble)]);
        }
    }

    pub fn tell_with_file(&self, sighting: Sighting, file: &File, metadata: Metadata) {
        if Spool::is_quick(&sighting, &metadata) {
            let content = self.spool.copy(&sighting, file, &metadata);
            return self.tell([Note::Seen(sighting, content)]);
        }
        match file.try_clone() {
            Ok(file) => {
                self.copies.wait_while(|copies| copies.len() >= COPIES_MAX).push(Inode::of(&metadata));
                let _ = self.items.send(Item::Copy(sighting, file, metadata));
            }
            Err(error) => {
                self.tell([Note::Seen(sighting, Content::Lost(format!("it cannot be read: {error}")))])
            }
        }
    }

    pub fn is_copying(&self, inode: Inode) -> bool {
        self.copies.wait_while(|_| false).contains(&inode)
    }

    /// Returns once all is sent, or the terminal is gone.
    pub fn close(self) {
        drop(self.items);
        let _ = self.sender.join();
    }
}

impl Copies {
    fn wait_while(&self, is_held: impl FnMut(&mut Vec<Inode>) -> bool) -> MutexGuard<'_, Vec<Inode>> {
        let copies = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        self.1.wait_while(copies, is_held).unwrap_or_else(PoisonError::into_inner)
    }
}

fn copy(items: &Receiver<Item>, notes: &Sender<Note>, copies: &Copies, spool: &Spool) {
    for item in items {
        let _ = notes.send(match item {
            Item::Note(note) => note,
            Item::Copy(sighting, file, metadata) => {
                let content = spool.copy(&sighting, &file, &metadata);
                drop(file);
                copies.wait_while(|_| false).remove(0);
                copies.1.notify_all();
                Note::Seen(sighting, content)
            }
        });
    }
}

fn send(notes: &Receiver<Note>, socket: UnixStream) {
    let mut socket = BufWriter::new(socket);
    while let Ok(first) = notes.recv() {
        let mut batch = [first].into_iter().chain(notes.try_iter());
        if batch.any(|note| rmp_serde::encode::write(&mut socket, &note).is_err()) || socket.flush().is_err()
        {
            return;
        }
    }
}
