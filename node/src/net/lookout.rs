//! The runtime that carries the links' connections, and whose thread drives it.
//!
//! It has a thread of its own. But where closures are short, waking that for each packet takes a good part of their time,
//! and takes it from a core that runs one. So a runner that waits for its next closure may relieve the thread, and look
//! for packets itself. The thread returns to its post once nobody has looked for a while.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;
use tokio::task::yield_now;

use crate::mailbox::STACK_BYTES;

/// The links are never unattended for more than twice this.
const BREAK_TIME: Duration = Duration::from_millis(3);

/// Dropping it ends the thread, and cuts the connections.
pub struct Lookout {
    post: Arc<Post>,
    thread: Thread,
}

struct Post {
    /// Taken only when it is dropped.
    runtime: Option<Runtime>,
    is_relieved: AtomicBool,
    relief: Notify,
    has_looked: AtomicBool,
    is_closed: AtomicBool,
}

impl Lookout {
    pub fn start() -> io::Result<Self> {
        let post = Arc::new(Post {
            runtime: Some(Builder::new_current_thread().enable_all().build()?),
            is_relieved: AtomicBool::new(false),
            relief: Notify::new(),
            has_looked: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        });
        let theirs = post.clone();
        let thread = thread::Builder::new().name("links".into()).stack_size(STACK_BYTES);
        Ok(Self { post, thread: thread.spawn(move || theirs.keep())?.thread().clone() })
    }

    pub fn runtime(&self) -> &Handle {
        self.post.runtime().handle()
    }

    /// Serves the connections once, without waiting. That may [run the site](crate::mailbox::Mailbox::hand_in).
    pub fn look(&self) {
        self.post.has_looked.store(true, SeqCst);
        if !self.post.is_relieved.swap(true, SeqCst) {
            self.post.relief.notify_one();
        }
        // The first asks the kernel which sockets are ready, and the second runs their tasks.
        self.post.runtime().block_on(async {
            yield_now().await;
            yield_now().await;
        });
    }

    /// Has the thread return to its post now.
    pub fn recall(&self) {
        if self.post.is_relieved.swap(false, SeqCst) {
            self.thread.unpark();
        }
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        self.post.is_closed.store(true, SeqCst);
        self.post.relief.notify_one();
        self.recall();
    }
}

impl Post {
    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it is there until the post is dropped")
    }

    fn keep(&self) {
        while !self.is_closed.load(SeqCst) {
            self.runtime().block_on(self.relief.notified());
            while self.is_relieved.load(SeqCst) && self.has_looked.swap(false, SeqCst) {
                thread::park_timeout(BREAK_TIME);
            }
            self.is_relieved.store(false, SeqCst);
        }
    }
}

impl Drop for Post {
    /// A runtime's own drop waits, which another runtime's task must not.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    /// The thread on which a task runs, while the caller does something again and again.
    fn thread_of_a_task(lookout: &Lookout, meanwhile: impl Fn()) -> Thread {
        let (tell, told) = mpsc::channel();
        lookout.runtime().spawn(async move { tell.send(thread::current()) });
        meanwhile();
        told.recv_timeout(PATIENCE).unwrap()
    }

    #[test]
    fn a_guest_relieves_the_thread_which_returns_when_the_guest_stays_away() {
        let lookout = Lookout::start().unwrap();
        assert_eq!(thread_of_a_task(&lookout, || {}).name(), Some("links"));
        let is_mine = |_| thread_of_a_task(&lookout, || lookout.look()).id() == thread::current().id();
        assert!((0..100_000).any(is_mine));
        assert_eq!(thread_of_a_task(&lookout, || {}).name(), Some("links"));
    }
}
