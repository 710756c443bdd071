//! `invite` and `volunteers`.

use clap::ArgGroup;
use ride_access::Grant;
use ride_node::Ticket;
use ride_site::lending::{HostStatus, VolunteerList, VolunteerRequest};
use ride_site::{Reply, Request};
use ride_trust::{Checking, Deed, Invitation};
use serde_json::{Value, json};

use crate::args::Place;
use crate::contact::Contact;
use crate::error::{Error, Result};
use crate::output::{note, print, print_json};
use crate::target::{self, slowly};
use crate::text::{self, table};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("action").required(true))]
pub struct InviteArgs {
    /// Print the ticket of a new invitation. Give each owner of machines one of their own
    #[arg(long, group = "action")]
    volunteer: bool,
    /// Whom it is for, as --list will show
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["list", "revoke"])]
    label: Option<String>,
    /// List the invitations
    #[arg(long, group = "action")]
    list: bool,
    /// End an invitation, and cut its volunteers off: its id, its ticket, or a file that holds that
    #[arg(long, group = "action", value_name = "INVITATION", value_parser = invitation_number)]
    revoke: Option<u64>,
}

pub async fn invite(place: &Place, args: InviteArgs, json: bool) -> Result<()> {
    let contact = target::node(place).await?;
    if let Some(number) = args.revoke {
        revoke_invitation(&contact, number).await?;
        note(&format!("the invitation {} is revoked", id(number)));
        return if json { print_json(&json!({ "id": id(number) })) } else { Ok(()) };
    }
    if args.list {
        return list_invitations(&volunteer_list(&contact).await?, json);
    }
    let ticket = slowly(contact.client().invite(args.label.unwrap_or_default())).await?;
    let Some(Grant::Invitation(number)) = ticket.grant() else {
        return Err(Error::failed("the node gave no invitation"));
    };
    note(&format!(
        "`ride-node join TICKET` makes a volunteer; `ride invite --revoke {}` ends that",
        id(number)
    ));
    match json {
        true => print_json(&json!({ "id": id(number), "ticket": ticket.to_string() })),
        false => print(format!("{ticket}\n")),
    }
}

pub async fn volunteers(place: &Place, json: bool) -> Result<()> {
    let list = volunteer_list(&target::node(place).await?).await?;
    if json {
        return print_json(&volunteers_json(&list));
    }
    let row = |status @ HostStatus { host, profile, record, .. }: &HostStatus| {
        let deeds = record.deeds;
        [
            host.id.to_string(),
            profile.name.clone(),
            profile.platform.clone(),
            profile.slots.to_string(),
            id(host.invitation),
            state(&list, status).to_owned(),
            standing(status).to_owned(),
            format!("{:.2}", record.rating()),
            deeds.agreed().to_string(),
            deeds.count(Deed::Unchecked).to_string(),
            deeds.wrong().to_string(),
            deeds.count(Deed::Lost).to_string(),
            deeds.count(Deed::Failed).to_string(),
        ]
    };
    let header = [
        "VOLUNTEER",
        "HOST",
        "PLATFORM",
        "SLOTS",
        "INVITATION",
        "STATE",
        "STANDING",
        "RATING",
        "AGREED",
        "UNCHECKED",
        "WRONG",
        "LOST",
        "FAILED",
    ];
    print(table(header, list.hosts.iter().map(row)))
}

/// The value of `--volunteers`.
pub fn checking(text: &str) -> std::result::Result<Checking, &'static str> {
    match text {
        "all" => Ok(Checking::All),
        "spot-check" => Ok(Checking::SpotCheck),
        _ => Err("the modes are all and spot-check"),
    }
}

pub async fn volunteer_list(contact: &Contact) -> Result<VolunteerList> {
    match slowly(contact.request(Request::Volunteers(VolunteerRequest::List))).await? {
        Reply::Volunteers(list) => Ok(list),
        other => Err(Error::from_reply(other)),
    }
}

pub async fn revoke_invitation(contact: &Contact, number: u64) -> Result<()> {
    match slowly(contact.request(Request::Volunteers(VolunteerRequest::Revoke(number)))).await? {
        Reply::Done => Ok(()),
        other => Err(Error::from_reply(other)),
    }
}

pub fn volunteers_json(list: &VolunteerList) -> Vec<Value> {
    let one = |status @ HostStatus { host, profile, record, presence }: &HostStatus| {
        let deeds = record.deeds;
        json!({
            "id": host.id.to_string(), "host": profile.name, "platform": profile.platform, "slots": profile.slots,
            "invitation": id(host.invitation), "state": state(list, status), "standing": standing(status),
            "rating": record.rating(), "lender": presence.map(|it| it.lender.to_string()),
            "running": presence.map_or(0, |it| it.loans), "agreed": deeds.agreed(),
            "unchecked": deeds.count(Deed::Unchecked), "wrong": deeds.wrong(), "outvoted": deeds.count(Deed::Outvoted),
            "lost": deeds.count(Deed::Lost), "failed": deeds.count(Deed::Failed),
        })
    };
    list.hosts.iter().map(one).collect()
}

/// The oldest first.
pub fn invitations_json(list: &VolunteerList) -> Vec<Value> {
    let one = |(number, invitation, hosts): (u64, &Invitation, usize)| {
        json!({
            "id": id(number), "label": invitation.label, "made": text::date(invitation.made_at),
            "revoked": invitation.is_revoked, "volunteers": hosts,
        })
    };
    invitations(list).into_iter().map(one).collect()
}

/// Takes an invitation's id, its ticket, or a file that holds that.
pub fn invitation_number(text: &str) -> std::result::Result<u64, String> {
    if let Some(number) = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16) {
        return Ok(number);
    }
    match Ticket::read(text).map(|ticket| ticket.grant()) {
        Ok(Some(Grant::Invitation(number))) => Ok(number),
        _ => Err(
            "it is no volunteer's ticket, and no id of 16 hexadecimal digits as `ride invite --list` shows"
                .to_owned(),
        ),
    }
}

fn list_invitations(list: &VolunteerList, json: bool) -> Result<()> {
    let row = |(number, invitation, hosts): (u64, &Invitation, usize)| {
        let state = if invitation.is_revoked { "revoked" } else { "valid" };
        [
            id(number),
            text::date(invitation.made_at),
            state.to_owned(),
            hosts.to_string(),
            invitation.label.clone(),
        ]
    };
    match json {
        true => print_json(&invitations_json(list)),
        false => print(table(
            ["ID", "MADE", "STATE", "VOLUNTEERS", "LABEL"],
            invitations(list).into_iter().map(row),
        )),
    }
}

/// Each with how many hosts have used it.
fn invitations(list: &VolunteerList) -> Vec<(u64, &Invitation, usize)> {
    let before = |number: u64| list.hosts.partition_point(|status| status.host.invitation < number);
    let hosts =
        |number: u64| list.hosts[before(number)..].partition_point(|status| status.host.invitation == number);
    let mut all = Vec::from_iter(list.invitations.iter().map(|(&number, it)| (number, it, hosts(number))));
    all.sort_by_key(|(_, invitation, _)| invitation.made_at);
    all
}

fn state(list: &VolunteerList, status: &HostStatus) -> &'static str {
    match status.presence {
        _ if list.invitations.get(&status.host.invitation).is_some_and(|it| it.is_revoked) => "revoked",
        None => "gone",
        Some(presence) if presence.loans > 0 => "working",
        Some(presence) if presence.is_on_duty => "idle",
        Some(_) => "off-hours",
    }
}

fn standing(HostStatus { record, .. }: &HostStatus) -> &'static str {
    match record {
        _ if record.probe_interval().is_some() => "failing",
        _ if record.is_trusted() => "trusted",
        _ if !record.is_reliable() => "unreliable",
        _ if record.is_vouched() => "vouched",
        _ => "new",
    }
}

fn id(number: u64) -> String {
    format!("{number:016x}")
}
