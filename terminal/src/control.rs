//! `wait`, `cancel`, `suspend`, `resume` and `close`.

use ride_site::{Control, JobId, JobState, Reply, Request};
use tokio::signal::unix::SignalKind;

use crate::args::Place;
use crate::attach::{Attachment, Interrupts, attach};
use crate::contact::Patience;
use crate::error::{Error, Result};
use crate::fence::Fence;
use crate::output;
use crate::summary::{self, Outcome};
use crate::target::{Target, slowly};

pub async fn wait(place: &Place, job: JobId, json: bool) -> Result<()> {
    let target = Target::find(place).await?;
    let ending = target.ask(job, async |contact| {
        let contact = contact.with(Patience::ForMajority).await;
        let terms = target.known(&contact, job).await?.terms;
        let is_onlooker =
            contact.call(async |client| Ok(client.actor().await?)).await?.user() != terms.user();
        let fence = (is_onlooker || terms.application.is_some())
            .then(|| Fence { is_onlooker, ..Fence::default() }.into());
        let attachment = Attachment {
            job,
            submitted: None,
            writes: true,
            dir: target.dir(place),
            linked: Vec::new(),
            fence,
            sent: Default::default(),
            news: None,
        };
        attach(&contact, attachment, &mut Interrupts::on(&[SignalKind::interrupt()])?).await
    });
    ending.await?.report(json)
}

pub async fn control(place: &Place, job: JobId, control: Control, json: bool) -> Result<()> {
    let target = Target::find(place).await?;
    let mut status = target.status(job).await?;
    let (had_ended, was_open) = (status.state.has_ended(), status.is_open);
    if !had_ended {
        let controlled = target.ask(job, async |contact| {
            match slowly(contact.request(Request::Control(job, control))).await? {
                Reply::Done => target.known(contact, job).await,
                other => Err(Error::from_reply(other)),
            }
        });
        status = controlled.await?;
    }
    if had_ended && control == Control::Resume && status.state != JobState::Done {
        let error = Error::refused(format!("job {job} has ended, and only a suspended job can be resumed"));
        return Err(error.advise("`run --resume` or `submit --resume` starts a job that reuses its results"));
    }
    if had_ended {
        output::note(&format!("job {job} had already ended"));
    } else if control == Control::Close && !was_open {
        output::note(&format!("job {job} was not open"));
    }
    output::say(&(summary::headline(&status) + "\n"));
    if json { output::print_json(&Outcome::of(&status)) } else { Ok(()) }
}
