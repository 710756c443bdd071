//! Questions for all nodes. Without a majority they would only pile up at the asked node, so then none is sent.

use ride_monitor::sensors::{Query, Readings};
use ride_overlay::links::Trouble;
use ride_site::{Fabric, Outlook, Reply, Request};
use ride_terminal::answers::{Contact, Error, Result};

pub async fn outlook(contact: &Contact) -> Result<Outlook> {
    match contact.request(Request::Outlook).await? {
        Reply::Outlook(outlook) => Ok(*outlook),
        other => Err(Error::from_reply(other)),
    }
}

pub async fn readings(contact: &Contact, outlook: &Outlook, query: Query) -> Result<Readings> {
    match ask_all(contact, outlook, Request::Sensors(query)).await? {
        Reply::Readings(readings) => Ok(*readings),
        other => Err(Error::from_reply(other)),
    }
}

pub async fn fabric(contact: &Contact, outlook: &Outlook) -> Result<Fabric> {
    match ask_all(contact, outlook, Request::Fabric).await? {
        Reply::Fabric(fabric) => Ok(fabric),
        other => Err(Error::from_reply(other)),
    }
}

async fn ask_all(contact: &Contact, outlook: &Outlook, request: Request) -> Result<Reply> {
    match &outlook.stall {
        Some(why) => Err(Error::no_node(why)),
        None => contact.request(request).await,
    }
}

pub fn word(trouble: Trouble) -> &'static str {
    match trouble {
        Trouble::Relayed(_) => "relayed",
        Trouble::Silent(_) => "silent",
        Trouble::Broken(_) => "broken",
    }
}
