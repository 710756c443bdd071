//! A reading that may hang, taken on a thread of its own.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

/// The sampler waits this long for an answer, and else takes it with a later sample.
const WAIT: Duration = Duration::from_millis(25);
const SILENCE_MAX: Duration = Duration::from_secs(5);

pub struct Aside<T> {
    what: &'static str,
    pause: Duration,
    questions: SyncSender<()>,
    answers: Receiver<Result<T, String>>,
    asked_at: Option<Instant>,
    is_awaited: bool,
    last: Option<Result<T, String>>,
}

impl<T: Send + 'static> Aside<T> {
    /// It is read at most once in `pause`, and never twice at a time.
    pub fn new(
        what: &'static str,
        pause: Duration,
        mut read: impl FnMut() -> Result<T, String> + Send + 'static,
    ) -> Self {
        let ((questions, asked), (answer, answers)) = (mpsc::sync_channel(1), mpsc::sync_channel(1));
        let serve = move || asked.into_iter().try_for_each(|()| answer.send(read()).ok());
        // Without the thread its channel is closed, which becomes its fault.
        thread::Builder::new().name("sampler-aside".into()).spawn(serve).ok();
        Self { what, pause, questions, answers, asked_at: None, is_awaited: false, last: None }
    }

    pub fn refresh(&mut self) {
        self.listen(Duration::ZERO);
        if !self.is_awaited && self.asked_at.is_none_or(|at| at.elapsed() >= self.pause) {
            (self.asked_at, self.is_awaited) = (Some(Instant::now()), true);
            self.questions.send(()).ok();
            self.listen(WAIT);
        }
    }

    pub fn last(&self) -> Option<&T> {
        self.last.as_ref()?.as_ref().ok()
    }

    /// A whole sentence, if it fails or hangs.
    pub fn fault(&self) -> Option<String> {
        let hangs = self.is_awaited && self.asked_at.is_some_and(|at| at.elapsed() > SILENCE_MAX);
        let cause = if hangs { "the system does not answer" } else { self.last.as_ref()?.as_ref().err()? };
        Some(format!("the {} cannot be read: {cause}", self.what))
    }

    fn listen(&mut self, time: Duration) {
        let answer = match self.is_awaited.then(|| self.answers.recv_timeout(time)) {
            None | Some(Err(RecvTimeoutError::Timeout)) => return,
            Some(Err(RecvTimeoutError::Disconnected)) => Err("its thread has ended".to_owned()),
            Some(Ok(answer)) => answer,
        };
        (self.last, self.is_awaited) = (Some(answer), false);
    }
}
