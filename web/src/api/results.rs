//! The results of a job that has ended: their list, each by itself, and all in one archive.

use axum::Json;
use axum::http::StatusCode;
use ride_site::{Block, JobStatus, Request, Save};
use ride_terminal::answers::{self, Selection};
use serde::Deserialize;
use serde_json::json;

use super::jobs::known;
use super::{Answer, Ask, in_time};
use crate::problem::Problem;
use crate::results::{self, Download, Item, KEPT_MAX, Source};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    path: String,
}

pub async fn list(ask: Ask) -> Answer {
    let (page, job) = (ask.page(usize::MAX)?, ended(&ask).await?.job);
    let saves = results::saves(&ask.contact, job).await?;
    let end = page.offset.saturating_add(page.limit);
    let kept = results::kept(&ask.contact, job, end.saturating_sub(saves.len()).clamp(1, KEPT_MAX)).await?;
    let save = |Save { path, block }: &Save| json!({ "save": path, "size": block.size(), "folder": block.is_folder() });
    let blocks = kept.blocks.iter().map(|kept| json!({ "name": kept.name, "size": kept.size }));
    let more = kept.more || end < saves.len() + kept.blocks.len();
    let shown = Vec::from_iter(page.of(saves.iter().map(save).chain(blocks)));
    Ok(Json(json!({ "results": shown, "more": more })))
}

pub async fn one(ask: Ask) -> Answer<Download> {
    let (share, client) = (ask.commons.downloads.take(ask.account()?.user())?, ask.contact.client());
    let (name, block) = in_time(chosen(&ask)).await?;
    let file_name = if block.is_folder() { format!("{name}.zip") } else { name.clone() };
    let write = move |out: &mut dyn std::io::Write| match block.is_folder() {
        true => results::write_zip(&client, vec![Item { path: name, source: Source::Known(block) }], out),
        false => results::write_file(&client, block, out),
    };
    Ok(Download { name: file_name, ..results::stream(share, write, async {}).await? })
}

pub async fn all(ask: Ask) -> Answer<Download> {
    let (account, client) = (ask.account()?, ask.contact.client());
    let share = ask.commons.downloads.take(account.user())?;
    let JobStatus { job, terms, .. } = in_time(ended(&ask)).await?;
    let lists = async {
        tokio::try_join!(results::saves(&ask.contact, job), results::kept(&ask.contact, job, KEPT_MAX))
    };
    let (saves, kept) = in_time(lists).await?;
    if kept.more {
        return Err(Problem::bad(format!(
            "an archive has at most {KEPT_MAX} kept blocks; `ride get` gets any"
        )));
    }
    let saves = saves.into_iter().map(|Save { path, block }| Item { path, source: Source::Known(block) });
    let kept = kept.blocks.into_iter().map(|kept| Item {
        path: format!("kept/{}", file_name(&kept.name)),
        source: Source::Named(job, kept.typed),
    });
    let (items, collector) =
        (saves.chain(kept).collect(), (terms.user() == Some(account.user())).then(|| client.clone()));
    let taken = async move {
        if let Some(client) = collector {
            // If this fails, the network only keeps the saves for longer.
            let _ = in_time(async { Ok(client.request(Request::Collected(job)).await?) }).await;
        }
    };
    let archive = results::stream(share, move |out| results::write_zip(&client, items, out), taken).await?;
    Ok(Download { name: format!("job-{job}-results.zip"), ..archive })
}

pub async fn pass(ask: Ask) -> Answer {
    let (Wanted { path }, account) = (ask.json().await?, ask.account()?);
    let pass = ask.commons.passes.issue(path, account.user(), &account.token).map_err(Problem::internal)?;
    Ok(Json(json!({ "pass": pass })))
}

async fn ended(ask: &Ask) -> Answer<JobStatus> {
    let status = known(ask).await?;
    let early = Problem::new(StatusCode::CONFLICT, format!("job {} has not ended yet", status.job));
    status.state.has_ended().then_some(status).ok_or(early)
}

/// The block that the request names, with a name for its file.
async fn chosen(ask: &Ask) -> Answer<(String, Block)> {
    let job = ended(ask).await?.job;
    if let Some(path) = ask.optional("save", str::parse::<String>)? {
        let save = results::saves(&ask.contact, job).await?.into_iter().find(|save| save.path == path);
        let save = save.ok_or_else(|| Problem::missing(format!("job {job} has not saved {path:.200?}")))?;
        return Ok((results::base_name(&path), save.block));
    }
    let Selection::One(name) = ask.required("name", answers::selection)? else {
        return Err(Problem::bad("bad `name`: it must be one block's"));
    };
    Ok((file_name(&ask.text("name")?), results::fetch(&ask.contact.client(), job, name).await?))
}

/// `Reads.'liver/1'` is `Reads.liver%2F1`.
fn file_name(block_name: &str) -> String {
    block_name.replace(['\'', '"'], "").replace('/', "%2F")
}
