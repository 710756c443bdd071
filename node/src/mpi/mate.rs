//! The code on each node but the first.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use ride_site::Rendezvous;
use tokio::sync::mpsc;

use super::channel::{self, Command, FRAME_BYTES_MAX, Word};
use super::folder::Folder;
use super::{Briefing, Invocation, ranks};
use crate::net::frame;

const CHUNK_BYTES: u64 = 256 << 10;

/// If the captain is gone, that is not this node's failure.
pub async fn follow(
    briefing: &Briefing,
    rendezvous: Rendezvous,
    invocation: &Invocation,
) -> anyhow::Result<()> {
    let folder = Folder::unpack()?;
    let channel = channel::dial(briefing, rendezvous).await?;
    let ip = channel::own_ip(&channel)?;
    let ((mut reader, mut writer), (words, mut unsent)) = (tokio::io::split(channel), mpsc::channel(4));
    let obeying = async {
        while let Ok(command) = frame::receive(&mut reader, FRAME_BYTES_MAX).await {
            match command {
                Command::Start(text, ground) => {
                    ranks::start_daemon(&text, ground, ip, invocation, words.clone())?
                }
                Command::Finish => send_files(&folder, &words).await?,
            }
        }
        Ok(())
    };
    let sending = async {
        while let Some(word) = unsent.recv().await
            && frame::send(&mut writer, &word).await.is_ok()
        {}
    };
    tokio::select! {
        obeyed = obeying => obeyed,
        () = sending => Ok(()),
    }
}

async fn send_files(folder: &Folder, words: &mpsc::Sender<Word>) -> anyhow::Result<()> {
    for (path, name) in folder.changed()? {
        let mut file = File::open(path)?;
        words
            .send(Word::File { name, is_executable: file.metadata()?.permissions().mode() & 0o100 != 0 })
            .await?;
        let mut bytes = Vec::new();
        while file.by_ref().take(CHUNK_BYTES).read_to_end(&mut bytes)? > 0 {
            words.send(Word::Bytes(std::mem::take(&mut bytes))).await?;
        }
    }
    Ok(words.send(Word::Done(ranks::status())).await?)
}
