//! Gives a site members to ask until it is one itself, and notices if the node can no longer be dialled.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{Member, View};
use ride_site::{Event, Standing};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::calls::Services;
use crate::console;
use crate::folder::Folder;
use crate::mailbox::Mail;
use crate::net::{Peers, SeekError, address};

/// A node that is no member after this long tries its ticket again, in case its contact has died.
const PAUSE: Duration = Duration::from_secs(3);

pub struct Seeker {
    pub me: Member,
    pub folder: Folder,
    pub peers: Arc<Peers>,
    pub services: Arc<Services>,
    pub standing: watch::Receiver<Option<Standing>>,
    /// The addresses to ask at.
    pub leads: Vec<SocketAddr>,
    /// Only for a first join: gets the reason if nobody answers before the node is let in.
    pub give_up: Option<oneshot::Sender<SeekError>>,
}

impl Seeker {
    pub async fn run(mut self, mut has_contact: bool) {
        let mut is_hidden = false;
        loop {
            if std::mem::replace(&mut has_contact, true) {
                if timeout(PAUSE, self.standing.wait_for(is_member)).await.is_ok() {
                    break;
                }
                // The last contact may be alive, and cut off from the voters.
                self.leads.rotate_left(1);
            }
            match self.peers.seek(&self.leads, &address::of(&self.me)).await {
                Ok(contact) => {
                    is_hidden = !contact.dialled_back;
                    if !is_member(&self.standing.borrow()) {
                        self.services.mailbox.send(Mail::Event(Event::Join { contact: contact.id }));
                    }
                }
                Err(error)
                    if self.give_up.is_some()
                        && !self.view_says(|view| view.member(self.me.id).is_some()) =>
                {
                    return drop(self.give_up.map(|give_up| give_up.send(error)));
                }
                Err(error) => tracing::info!("{error}"),
            }
        }
        if is_hidden && !self.me.dials_only && !self.view_says(|view| view.is_voter(self.me.id)) {
            self.hide().await;
        }
    }

    /// A site keeps the description that it started with, so the other members learn of this at the next start.
    async fn hide(mut self) {
        console::tell("No member can dial this node any more, so it is reached through the voters.");
        self.folder.state.network.iter_mut().for_each(|network| network.dials_only = true);
        let save = move || self.folder.save().inspect_err(|error| tracing::warn!("{error:#}"));
        tokio::task::spawn_blocking(save);
        self.services.stand_by().await;
    }

    fn view_says(&self, test: impl FnOnce(&View) -> bool) -> bool {
        self.services.view.borrow().as_deref().is_some_and(test)
    }
}

pub fn is_member(standing: &Option<Standing>) -> bool {
    *standing == Some(Standing::Member)
}
