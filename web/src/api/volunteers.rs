//! Volunteers and their invitations.

use axum::Json;
use ride_access::Grant;
use ride_terminal::answers;
use serde::Deserialize;
use serde_json::json;

use super::{Answer, Ask, done};
use crate::problem::Problem;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Invitation {
    #[serde(default)]
    label: String,
}

pub async fn list(ask: Ask) -> Answer {
    let (page, search) = (ask.page(usize::MAX)?, ask.search()?);
    let mut hosts = answers::volunteers_json(&answers::volunteer_list(&ask.contact).await?);
    let keys = ["id", "host", "platform", "invitation", "state", "standing"];
    hosts.retain(|host| search.fits(keys.iter().filter_map(|key| host[key].as_str())));
    Ok(Json(json!({ "volunteers": Vec::from_iter(page.of(&hosts)), "total": hosts.len() })))
}

pub async fn invitations(ask: Ask) -> Answer {
    let (page, all) =
        (ask.page(usize::MAX)?, answers::invitations_json(&answers::volunteer_list(&ask.contact).await?));
    Ok(Json(json!({ "invitations": Vec::from_iter(page.of(all.iter().rev())), "total": all.len() })))
}

pub async fn invite(ask: Ask) -> Answer {
    let Invitation { label } = ask.json().await?;
    let ticket = ask.contact.client().invite(label).await?;
    let Some(Grant::Invitation(number)) = ticket.grant() else {
        return Err(Problem::internal("the node gave no invitation"));
    };
    Ok(Json(json!({ "id": answers::token_id(number), "ticket": ticket.to_string() })))
}

pub async fn revoke(ask: Ask) -> Answer {
    // The terminal's parser would also read a file of that name.
    let number = |id: &str| u64::from_str_radix(id, 16).map_err(|_| "it has 16 hexadecimal digits");
    answers::revoke_invitation(&ask.contact, ask.required("id", number)?)
        .await
        .map_err(Problem::of_change)?;
    done()
}
