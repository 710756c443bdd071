//! A lender's end of its volunteers' lines, and the call that invites one.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use ride_access::{Denial, Grant};
use ride_site::lending::{
    BORROWERS_MAX, FromVolunteer, LineEvent, LineId, Loan, LoanId, ToVolunteer, VolunteerRequest,
};
use ride_site::{AttemptId, Event, Reply, Request};
use ride_trust::Host;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Rebuff, Services};
use crate::local::lock;
use crate::mailbox::Mail;
use crate::net::Wire;
use crate::volunteer::line;

const HELLO_TIME_MAX: Duration = Duration::from_secs(10);
/// A volunteer has this long to read the last message of its line.
const FAREWELL_TIME_MAX: Duration = Duration::from_secs(2);
/// After a message that answers no loan, the next is not read for this long, so that none can flood the site.
const CHATTER_PAUSE: Duration = Duration::from_millis(10);
/// A line takes two descriptors, and all lines together at most half of the process's.
const DESCRIPTORS_PER_LINE: u64 = 4;

pub(super) struct Lines {
    /// Each ends a moment after it is taken out.
    open: Mutex<HashMap<LineId, (mpsc::UnboundedSender<ToVolunteer>, DropGuard)>>,
    last: AtomicU64,
    places: Semaphore,
}

impl Default for Lines {
    fn default() -> Self {
        let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTORS_PER_LINE;
        let places = Semaphore::new(most.min(2 * BORROWERS_MAX as u64) as usize);
        Self { open: Mutex::default(), last: AtomicU64::new(0), places }
    }
}

impl Services {
    /// Returns at once. What waits is bounded by the volunteer's slots.
    pub fn tell_volunteer(&self, line: LineId, message: ToVolunteer) {
        let (mut open, is_last) = (lock(&self.lines.open), message.is_last());
        open.get(&line).map(|(queue, _)| queue.send(message));
        if is_last {
            open.remove(&line);
        }
    }

    /// It blocks on the disk.
    pub fn keep_log(&self, loan: &Loan, output: &[u8]) {
        self.logs.record(&loan.task(AttemptId(0)), output);
    }

    pub(super) async fn lend_to(self: Arc<Self>, host: Host, wire: Wire) {
        let Ok(_place) = self.lines.places.try_acquire() else { return };
        let line = LineId(self.lines.last.fetch_add(1, Ordering::Relaxed));
        if let Err(error) = self.keep_line(line, host, wire).await {
            tracing::debug!("the line with volunteer {} has ended: {error}", host.id);
        }
        lock(&self.lines.open).remove(&line);
        self.mailbox.send(Mail::Event(Event::Line(line, LineEvent::Closed)));
    }

    async fn keep_line(&self, line: LineId, host: Host, wire: Wire) -> io::Result<()> {
        let mailbox = self.mailbox.clone();
        let post = move |event| mailbox.send(Mail::Event(Event::Line(line, event)));
        let theirs = post.clone();
        let (mut reader, mut writer, _cutter) = line::open(wire, move || theirs(LineEvent::Heard))?;
        let hello = timeout(HELLO_TIME_MAX, reader.receive()).await??;
        let ((sender, mut queue), ended) = (mpsc::unbounded_channel(), CancellationToken::new());
        lock(&self.lines.open).insert(line, (sender, ended.clone().drop_guard()));
        post(LineEvent::Opened(host, hello));

        let owed = Mutex::new(HashSet::new());
        let write = async {
            while let Some(message) = queue.recv().await {
                if let ToVolunteer::Loan(loan, _) = &message {
                    lock(&owed).insert(loan.id);
                }
                let spoilt = |block| post(LineEvent::Spoilt(block));
                writer = writer.tell_volunteer(&self.store, message, spoilt).await?;
            }
            io::Result::Ok(())
        };
        let farewell = async {
            ended.cancelled().await;
            sleep(FAREWELL_TIME_MAX).await;
            Err::<(), _>(io::ErrorKind::TimedOut.into())
        };
        tokio::try_join!(write, self.listen(line, reader, &owed), farewell).map(|((), (), ())| ())
    }

    /// Only the loans that are `owed` may be answered with blocks.
    async fn listen(
        &self,
        line: LineId,
        mut reader: line::Reader,
        owed: &Mutex<HashSet<LoanId>>,
    ) -> io::Result<()> {
        loop {
            let (message, cargo);
            (reader, message, cargo) =
                reader.hear_volunteer(&self.store, |loan| lock(owed).remove(&loan)).await?;
            let is_answer = matches!(message, FromVolunteer::Done { .. });
            cargo.keep();
            self.mailbox.send(Mail::Event(Event::Line(line, LineEvent::Said(message))));
            if !is_answer {
                sleep(CHATTER_PAUSE).await;
            }
        }
    }

    /// Answers [`Call::Invite`](super::Call::Invite).
    pub(super) async fn invite(&self, token: Option<u64>, label: String) -> Result<String, Rebuff> {
        let cause = "a `ride run` has no volunteers; start a network with `ride-node join`";
        let ticket = self.ticket().ok_or(Denial::invalid(cause))?;
        let number = getrandom::u64().map_err(|error| Rebuff::Failed(format!("no randomness: {error}")))?;
        let made_at = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        match self
            .ask(token, Request::Volunteers(VolunteerRequest::Invite { number, label, made_at }))
            .await?
        {
            Reply::Denied(denial) => Err(denial.into()),
            Reply::Refused(cause) => Err(Denial::invalid(cause).into()),
            Reply::NoMajority(cause) => Err(Rebuff::NoNode(cause)),
            _ => Ok(ticket.for_grant(Grant::Invitation(number)).to_string()),
        }
    }
}
