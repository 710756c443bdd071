use std::time::Duration;

use super::changes::{ACCOUNTS_MAX, TOKENS_MAX};
use crate::{Accounts, Actor, Affiliation, Change, Edit, Ground, Order, Role};

/// Each account of [`Office::new`] has a token, whose number is given here.
const ADMINISTRATOR: u64 = 2;
const MODERATOR: u64 = 4;
const ANALYST: u64 = 6;

#[derive(Default)]
struct Office {
    accounts: Accounts,
    changes: u64,
    now: Duration,
}

impl Office {
    fn new() -> Self {
        let mut office = Self::default();
        for (user, role) in
            [("chief", Role::Administrator), ("head", Role::Moderator), ("analyst", Role::User)]
        {
            office.edit(None, add(user, role)).unwrap();
            office.edit(None, issue(user, None)).unwrap();
        }
        office
    }

    /// Gives the change's number.
    fn edit(&mut self, by: Option<u64>, edit: Edit) -> Result<u64, Ground> {
        (self.changes, self.now) = (self.changes + 1, self.now + Duration::from_millis(1));
        self.accounts.apply(Change { number: self.changes, by, at: self.now, edit });
        self.accounts
            .verdict(self.changes)
            .unwrap()
            .clone()
            .map(|()| self.changes)
            .map_err(|denial| denial.ground)
    }

    fn holds(&self, token: u64) -> bool {
        self.accounts.actor(Some(token), self.now).is_ok()
    }
}

fn add(user: &str, role: Role) -> Edit {
    Edit::Add { user: user.into(), organisation: Some("lab".into()), role, hash: Some("hash".into()) }
}

fn issue(user: &str, seconds: Option<u64>) -> Edit {
    Edit::Issue(Some(user.into()), Order { lasts: seconds.map(Duration::from_secs), ..Order::default() })
}

fn set_role(user: &str, role: Role) -> Edit {
    Edit::Set { user: user.into(), organisation: Affiliation::Same, role: Some(role) }
}

fn sign_in(matched: &str) -> Edit {
    Edit::SignIn { user: "analyst".into(), matched: matched.into(), order: Order::default() }
}

#[test]
fn a_change_that_is_repeated_after_a_later_one_is_made_once() {
    let mut office = Office::new();
    let raise = || set_role("analyst", Role::Administrator);
    let number = office.edit(None, raise()).unwrap();
    office.edit(None, set_role("analyst", Role::User)).unwrap();
    office.accounts.apply(Change { number, by: None, at: office.now, edit: raise() });
    assert!(matches!(office.accounts.actor(Some(ANALYST), office.now), Ok(Actor::Account(_, Role::User))));
}

#[test]
fn a_change_is_judged_by_the_rights_at_its_place_in_the_log() {
    let mut office = Office::new();
    office.edit(None, Edit::Revoke(ADMINISTRATOR)).unwrap();
    assert_eq!(office.edit(Some(ADMINISTRATOR), add("late", Role::User)), Err(Ground::Stranger));
}

#[test]
fn a_new_password_ends_every_other_token_and_sign_in() {
    let mut office = Office::new();
    let other = office.edit(None, sign_in("hash")).unwrap();
    let change = |matched: Option<&str>| Edit::Password {
        user: "analyst".into(),
        hash: "new".into(),
        matched: matched.map(Into::into),
    };
    assert_eq!(office.edit(Some(ANALYST), change(None)), Err(Ground::Forbidden));
    office.edit(Some(ANALYST), change(Some("hash"))).unwrap();
    assert!(office.holds(ANALYST) && !office.holds(other));
    assert_eq!(office.edit(None, sign_in("hash")), Err(Ground::Stranger));
    office.edit(Some(MODERATOR), change(None)).unwrap();
    assert!(!office.holds(ANALYST));
}

#[test]
fn a_token_does_not_outlast_the_one_that_made_it_nor_its_issuers_rights() {
    let mut office = Office::new();
    let brief = office.edit(None, issue("analyst", Some(10))).unwrap();
    let child = office.edit(Some(brief), issue("analyst", None)).unwrap();
    let given = office.edit(Some(MODERATOR), issue("analyst", None)).unwrap();
    let copy = office.edit(Some(given), issue("analyst", None)).unwrap();
    assert_eq!([brief, child, given, copy].map(|token| office.holds(token)), [true; 4]);
    office.now += Duration::from_secs(10);
    assert_eq!([brief, child, given, copy].map(|token| office.holds(token)), [false, false, true, true]);
    for role in [Role::Administrator, Role::User] {
        office.edit(None, set_role("analyst", role)).unwrap();
        assert_eq!([ANALYST, given, copy].map(|token| office.holds(token)), [true, false, false]);
    }
}

#[test]
fn a_removed_account_loses_its_tokens_and_keeps_its_name() {
    let mut office = Office::new();
    office.edit(Some(MODERATOR), Edit::Remove("analyst".into())).unwrap();
    assert_eq!(office.edit(None, add("analyst", Role::User)), Err(Ground::Invalid));
    assert!(!office.holds(ANALYST));
}

#[test]
fn names_tokens_and_accounts_have_limits() {
    let mut office = Office::new();
    for name in ["", "Analyst", "-a", "a b", "аnalyst", &"a".repeat(65)] {
        assert_eq!(office.edit(None, add(name, Role::User)), Err(Ground::Invalid), "{name}");
    }
    let issued = (0..99).filter(|_| office.edit(Some(ANALYST), issue("analyst", None)).is_ok()).count();
    assert_eq!(issued, TOKENS_MAX - 1);
    let sessions = Vec::from_iter((0..=TOKENS_MAX).map(|_| office.edit(None, sign_in("hash")).unwrap()));
    assert_eq!(Vec::from_iter(sessions.iter().filter(|&&token| !office.holds(token))), [&sessions[0]]);
    office.accounts.removed.extend((4..ACCOUNTS_MAX).map(|n| n.to_string()));
    assert_eq!(["last", "more"].map(|name| office.edit(None, add(name, Role::User)).is_ok()), [true, false]);
}

#[test]
fn a_password_that_a_moderator_chose_does_not_go_along_with_a_promotion() {
    let mut office = Office::new();
    office.edit(Some(MODERATOR), add("novice", Role::User)).unwrap();
    for user in ["novice", "analyst"] {
        office.edit(Some(ADMINISTRATOR), set_role(user, Role::Administrator)).unwrap();
    }
    assert_eq!(["novice", "analyst"].map(|user| office.accounts.hash(user)), [None, Some("hash")]);
}
