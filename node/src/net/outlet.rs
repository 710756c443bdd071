//! The sending half of a link's connection. A small packet is written by the thread that sends it, if the socket
//! takes it at once. All else is left to the connection's task.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncWrite, WriteHalf};

use super::hello::Wire;
use crate::local::lock;

/// Encrypting more takes longer than waking the task does.
const DIRECT_BYTES_MAX: usize = 16 << 10;

/// Dropping it ends the stream after what is queued.
pub struct Outlet<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    writer: WriteHalf<Wire>,
    queue: VecDeque<T>,
    /// How much of the first frame, with its length, is written.
    written: usize,
    task: Option<Waker>,
    failure: Option<io::Error>,
    is_closing: bool,
}

impl<T: AsRef<[u8]>> Outlet<T> {
    /// The future must be polled for as long as the connection lasts.
    pub fn new(writer: WriteHalf<Wire>) -> (Self, impl Future<Output = io::Result<()>>) {
        let state = State {
            writer,
            queue: VecDeque::new(),
            written: 0,
            task: None,
            failure: None,
            is_closing: false,
        };
        let shared = Arc::new(Mutex::new(state));
        let outlet = Self(shared.clone());
        let task = poll_fn(move |cx| {
            let state = &mut *lock(&shared);
            state.task = Some(cx.waker().clone());
            state.failure.take().map_or(Ok(()), Err)?;
            ready!(state.write(cx))?;
            if state.is_closing { Pin::new(&mut state.writer).poll_shutdown(cx) } else { Poll::Pending }
        });
        (outlet, task)
    }

    /// The packet's length must fit a frame.
    pub fn send(&self, packet: T) {
        let state = &mut *lock(&self.0);
        let is_direct = state.queue.is_empty() && packet.as_ref().len() <= DIRECT_BYTES_MAX;
        state.queue.push_back(packet);
        let Some(task) = state.task.clone().filter(|_| state.failure.is_none()) else { return };
        if !is_direct {
            task.wake();
        } else if let Poll::Ready(Err(error)) = state.write(&mut Context::from_waker(&task)) {
            state.failure = Some(error);
            task.wake();
        }
    }
}

impl<T: AsRef<[u8]>> State<T> {
    fn write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(bytes) = self.queue.front().map(T::as_ref) {
            let length = (bytes.len() as u32).to_be_bytes();
            let rest = match self.written.checked_sub(length.len()) {
                Some(written) => &bytes[written..],
                None => &length[self.written..],
            };
            if rest.is_empty() {
                self.queue.pop_front();
                self.written = 0;
                continue;
            }
            match ready!(Pin::new(&mut self.writer).poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.written += written,
            }
        }
        Pin::new(&mut self.writer).poll_flush(cx)
    }
}

impl<T> Drop for Outlet<T> {
    fn drop(&mut self) {
        let mut state = lock(&self.0);
        state.is_closing = true;
        state.task.take().into_iter().for_each(Waker::wake);
    }
}
