//! Applications: listing, uploading, changing and starting them.

use std::collections::BTreeSet;

use axum::Json;
use ride_access::applications::{Revision, Showing};
use ride_monitor::notifications::Recipient;
use ride_site::{LibraryReply, LibraryRequest, Reply, Request, Reuse, Terms};
use ride_terminal::answers::{self, Choice, Error};
use serde::Deserialize;
use serde_json::json;

use super::ask::{parsed, word};
use super::{Answer, Ask, in_time};
use crate::clerk::{Deed, Form};
use crate::problem::Problem;
use crate::results::{self, Download};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Facts {
    description: Option<String>,
    developers: Option<BTreeSet<String>>,
    public: Option<bool>,
    verified: Option<bool>,
}

pub async fn list(ask: Ask) -> Answer {
    let (page, search) = (ask.page(usize::MAX)?, ask.search()?);
    let deleted = ask.optional("deleted", str::parse)?.unwrap_or(false);
    let mut showings = answers::showings(&ask.contact, None).await?;
    showings.retain(|Showing { name, application, .. }| {
        let words = [name, &application.description].into_iter().chain(&application.uploader);
        application.version(None).is_none() == deleted && search.fits(words)
    });
    let shown = Vec::from_iter(page.of(&showings).map(answers::showing_json));
    Ok(Json(json!({ "applications": shown, "total": showings.len() })))
}

pub async fn one(ask: Ask) -> Answer {
    Ok(Json(answers::showing_json(&showing(&ask, &choice(&ask)?.name).await?)))
}

pub async fn upload(ask: Ask) -> Answer {
    let (clerks, account) = (&ask.commons.clerks, ask.account()?);
    let Form { clerk, fields, has_files } = Form::receive(clerks, account, ask.take_request()).await?;
    let (mut name, mut version, mut program, mut facts) = (None, None, None, Facts::default());
    for (key, text) in fields {
        match &*key {
            "name" => name = Some(text),
            "version" => version = Some(text),
            "program" => program = Some(text),
            "description" => facts.description = Some(text),
            "developers" => {
                facts.developers =
                    Some(text.split([',', ' ']).filter(|name| !name.is_empty()).map(str::to_owned).collect())
            }
            "public" => facts.public = Some(parsed(&key, &text, str::parse)?),
            _ => return Err(unknown_field(&key)),
        }
    }
    let (name, version) = name
        .zip(version)
        .filter(|_| has_files)
        .ok_or_else(|| Problem::bad("an upload needs a `name`, a `version` and a file"))?;
    let deed = Deed::Upload { name: name.clone(), version: version.clone(), program };
    clerks.commission(clerk, account, deed).await?;
    let revised = in_time(revise(&ask, &name, facts.revisions())).await;
    revised.map_err(|Problem { status, message }| {
        Problem::new(status, format!("{name}@{version} is uploaded, but {message}"))
    })
}

pub async fn change(ask: Ask) -> Answer {
    let (Choice { name, version }, facts): (_, Facts) = (choice(&ask)?, ask.json().await?);
    let mut revisions = Vec::new();
    if let Some(is_verified) = facts.verified {
        let latest = showing(&ask, &name).await?.application.version(None).map(|latest| latest.name.clone());
        let version = version.or(latest).ok_or_else(|| Problem::bad(format!("`{name}` is deleted")))?;
        revisions.push(Revision::Verify(version, is_verified));
    }
    revisions.extend(facts.revisions());
    revise(&ask, &name, revisions).await
}

pub async fn delete(ask: Ask) -> Answer {
    revise_choice(&ask, Revision::Delete).await
}

pub async fn restore(ask: Ask) -> Answer {
    revise_choice(&ask, Revision::Restore).await
}

pub async fn purge(ask: Ask) -> Answer {
    revise_choice(&ask, Revision::Purge).await
}

pub async fn package(ask: Ask) -> Answer<Download> {
    let (Choice { name, version }, client) = (choice(&ask)?, ask.contact.client());
    let share = ask.commons.downloads.take(ask.account()?.user())?;
    let request = Request::Library(LibraryRequest::Fetch(name.clone(), version));
    let (version, block) = match in_time(async { Ok(ask.contact.request(request).await?) }).await? {
        Reply::Library(LibraryReply::Package(version, block)) => (version.name, block),
        other => return Err(Error::from_reply(other).into()),
    };
    let file = results::stream(share, move |out| results::write_file(&client, block, out), async {}).await?;
    let ending = match &file.first[..] {
        [b'P', b'K', ..] => "zip",
        [0x1f, 0x8b, ..] => "tar.gz",
        _ => "tar",
    };
    Ok(Download { name: format!("{name}-{version}.{ending}"), ..file })
}

pub async fn start(ask: Ask) -> Answer {
    let (Choice { name, version }, clerks, account) = (choice(&ask)?, &ask.commons.clerks, ask.account()?);
    // Before its files are taken.
    in_time(showing(&ask, &name)).await?;
    let Form { clerk, fields, .. } = Form::receive(clerks, account, ask.take_request()).await?;
    let (mut sets, mut terms, mut recipients) = (Vec::new(), Box::<Terms>::default(), Vec::new());
    let (mut fail_fast, mut resumes) = (false, false);
    for (key, text) in fields {
        match &*key {
            "set" => sets.push(parsed(&key, &text, answers::setting)?),
            "queue" => terms.queue = Some(text),
            "priority" => terms.priority = parsed(&key, &text, str::parse)?,
            "volunteers" => terms.volunteers = Some(parsed(&key, &text, word)?),
            "mail" => recipients.push(Recipient::Mail(text)),
            "webhook" => recipients.push(Recipient::Webhook(text)),
            "fail_fast" => fail_fast = parsed(&key, &text, str::parse)?,
            "resume" => resumes = parsed(&key, &text, str::parse)?,
            _ => return Err(unknown_field(&key)),
        }
    }
    let reuse = if resumes { Reuse::Resume } else { Reuse::Nothing };
    let deed = Deed::Start { name, version, sets, terms, recipients, fail_fast, reuse };
    clerks.commission(clerk, account, deed).await.map(Json)
}

impl Facts {
    fn revisions(self) -> Vec<Revision> {
        let (describe, publish) =
            (self.description.map(Revision::Describe), self.public.map(Revision::Publish));
        // A developer may be taking itself out.
        describe.into_iter().chain(publish).chain(self.developers.map(Revision::Developers)).collect()
    }
}

fn choice(ask: &Ask) -> Answer<Choice> {
    ask.required("application", str::parse)
}

async fn showing(ask: &Ask, name: &str) -> Answer<Showing> {
    let found = answers::showings(&ask.contact, Some(name.to_owned())).await?.pop();
    found.ok_or_else(|| Problem::missing(format!("there is no application `{name:.80}`")))
}

async fn revise_choice(ask: &Ask, revision: fn(Option<String>) -> Revision) -> Answer {
    let Choice { name, version } = choice(ask)?;
    revise(ask, &name, vec![revision(version)]).await
}

/// Gives the application as it then is, or `null` if the caller no longer sees it.
async fn revise(ask: &Ask, name: &str, revisions: Vec<Revision>) -> Answer {
    for revision in revisions {
        answers::revise(&ask.contact, name, revision).await.map_err(Problem::of_change)?;
    }
    Ok(Json(json!(showing(ask, name).await.ok().as_ref().map(answers::showing_json))))
}

fn unknown_field(key: &str) -> Problem {
    Problem::bad(format!("the form has no field `{key:.80}`; docs/api.md lists them"))
}
