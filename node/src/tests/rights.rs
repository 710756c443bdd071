//! Every request and call against every role, and terminals that forge what they send.

use std::net::Ipv4Addr;
use std::sync::Arc;

use ride_access::{Edit, Grant, Ground, Guess, Order, Role};
use ride_closure::{Search, compile_open};
use ride_monitor::sensors::Query;
use ride_queue::Hold;
use ride_site::lending::VolunteerRequest;
use ride_site::{
    AccountReply, AccountRequest, Added, Addition, Control, Find, QueueChange, Terms, TypedName, Vouched,
};

use super::*;
use crate::AccountCall;
use crate::calls::{Call, Reach};
use crate::local::original;

/// The columns of the tables are the operator, these, a token that was revoked, and the ticket for signing in.
const ACCOUNTS: [(&str, Role, Option<&str>); 6] = [
    ("administrator", Role::Administrator, None),
    ("moderator", Role::Moderator, Some("lab")),
    ("owner", Role::User, Some("lab")),
    ("colleague", Role::User, Some("lab")),
    ("rival", Role::Moderator, Some("works")),
    ("loner", Role::User, None),
];
const OWNER: usize = 3;
const COLLEAGUE: usize = 4;
const LONER: usize = 6;

const PASSES_ON: &str = "A : home.'load in'; () = A : home.'save out';";

/// A network of two nodes. Everybody calls at the one that does not lead.
struct Department {
    lab: Lab,
    nodes: [Running; 2],
    callers: Vec<Client>,
    tickets: Vec<Ticket>,
}

impl Department {
    async fn new() -> Self {
        let lab = Lab::new();
        let a = lab.start("a", None).await;
        let b = lab.start("b", Some(&a.ticket)).await;
        let here = |ticket: Ticket| Ticket { addresses: b.ticket.addresses[..1].to_vec(), ..ticket };
        let (operator, mut tickets) = (lab.client("a").await, vec![here(a.ticket.clone())]);
        for (user, role, organisation) in ACCOUNTS {
            operator.account(add(user, role, organisation)).await.unwrap();
            tickets.push(here(issue(&operator, user).await));
        }
        tickets.push(here(issue(&operator, "administrator").await));
        let mut callers = Vec::new();
        for ticket in &tickets {
            callers.push(Client::by_ticket(ticket).await.unwrap());
        }
        tickets.push(here(operator.account(AccountCall::SignInTicket).await.unwrap().unwrap()));
        // Its connection is open, and has been recognised.
        let revoked = &callers[ACCOUNTS.len() + 1];
        revoked.actor().await.unwrap();
        operator.account(AccountCall::Revoke(revoked.token().unwrap())).await.unwrap();
        Self { lab, nodes: [a, b], callers, tickets }
    }

    /// One of the owner's, which has a block `A`.
    async fn open_job(&self) -> JobId {
        admit(&self.callers[OWNER], submission("A : system.'calc 7';", true, Vec::new())).await
    }

    async fn ended_job(&self) -> JobId {
        let job = self.open_job().await;
        self.callers[OWNER].request(Request::Control(job, Control::Cancel)).await.unwrap();
        job
    }

    /// Each caller's outcome, as one letter: `y` for yes, `f` for forbidden, `-` for what looks as if it were not there,
    /// and `s` for a stranger.
    async fn row(&self, mut act: impl AsyncFnMut(usize, &Client) -> char) -> String {
        let mut row = String::new();
        // A node ends a connection that has not signed in before long.
        let stranger = Client::by_ticket(self.tickets.last().unwrap()).await.unwrap();
        for (column, caller) in self.callers.iter().chain([&stranger]).enumerate() {
            row.push(patiently(act(column, caller)).await);
        }
        row
    }
}

fn add(user: &str, role: Role, organisation: Option<&str>) -> AccountCall {
    AccountCall::Add { user: user.into(), organisation: organisation.map(Into::into), role, password: None }
}

async fn issue(client: &Client, user: &str) -> Ticket {
    client.account(AccountCall::Issue(Some(user.into()), Order::default())).await.unwrap().unwrap()
}

fn submission(text: &str, is_open: bool, loads: Vec<Block>) -> Submission {
    let mut host = MemoryHost::default();
    host.insert("in", "");
    let compile = if is_open { compile_open } else { compile };
    let plan = compile("main.ride", text, &[], &mut host).ok().unwrap().plan;
    Submission { loads: loads.into_iter().map(|block| ("in".into(), block)).collect(), ..draft(plan) }
}

async fn admit(client: &Client, submission: Submission) -> JobId {
    match client.request(Request::Submit(submission.into())).await.unwrap() {
        Reply::Admitted(job) => job,
        other => panic!("{other:?}"),
    }
}

fn name(family: &str) -> TypedName {
    TypedName { family: family.into(), segments: Default::default() }
}

fn put(job: JobId, block: Block) -> Request {
    Request::Add(job, Addition { token: 1, content: Added::Block(name("B"), block) }.into())
}

fn find(job: Option<JobId>, limit: usize) -> Request {
    Request::Find(Find { search: Search::parse("*").unwrap(), job, limit, after: None, passed: 0 })
}

fn of_ground(ground: Ground) -> char {
    match ground {
        Ground::Forbidden => 'f',
        Ground::Stranger => 's',
        Ground::Invalid => '-',
        Ground::Throttled => 't',
    }
}

fn of_reply(reply: Reply, job: JobId) -> char {
    let shows = |is_there| if is_there { 'y' } else { '-' };
    match reply {
        Reply::Denied(denial) => of_ground(denial.ground),
        Reply::Refused(cause) if cause == format!("there is no job {job}") => '-',
        Reply::Refused(cause) | Reply::NoMajority(cause) => panic!("{cause}"),
        Reply::Jobs(jobs) => shows(jobs.iter().any(|status| status.job == job)),
        Reply::Found(found) => shows(found.cards.iter().any(|card| card.job == job.0)),
        Reply::Fabric(fabric) => shows(fabric.jobs.contains_key(&job)),
        Reply::Outlook(outlook) => shows(outlook.fabric.jobs.contains_key(&job)),
        Reply::Cleaned { removed, .. } => shows(removed.contains(&job)),
        _ => 'y',
    }
}

fn of_result<T>(result: Result<T, ClientError>) -> char {
    match result {
        Ok(_) => 'y',
        Err(ClientError::Denied(denial)) => of_ground(denial.ground),
        Err(ClientError::Failed(cause))
            if cause.contains("not given to") || cause.contains("only the holder") =>
        {
            'f'
        }
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_request_against_every_role() {
    const ALL: &str = "yyyyyyyss";
    const SEERS: &str = "yyyyy--ss";
    const MANAGERS: &str = "yyyyf--ss";
    const ADMINISTRATORS: &str = "yyfffffss";
    const NOBODY: &str = "ffffffffs";
    type Table<'a> = &'a [(&'a str, fn(JobId) -> Request)];
    let of_a_running_job: Table = &[
        (ALL, |_| Request::Submit(submission("A : system.'calc 1';", false, Vec::new()).into())),
        (ALL, |_| Request::Nodes),
        (ALL, |_| Request::Queues),
        (ALL, |_| Request::Queues),
        (ALL, |_| Request::Sensors(Query::latest())),
        (ALL, |_| Request::Accounts(AccountRequest::Actor(None))),
        (SEERS, |job| Request::Accounts(AccountRequest::Actor(Some(job)))),
        (SEERS, |_| Request::Jobs(None)),
        (SEERS, |job| Request::Jobs(Some(job))),
        (SEERS, |job| Request::Watch { job, seen: Seen::default() }),
        (SEERS, |job| Request::Get { job, name: name("A") }),
        (SEERS, |job| Request::Why { job, name: name("A") }),
        (SEERS, Request::Plan),
        (SEERS, |job| Request::Kept { job, limit: 1 }),
        (SEERS, Request::Usage),
        (SEERS, |_| find(None, 100)),
        (SEERS, |job| find(Some(job), 100)),
        (SEERS, |_| Request::Fabric),
        (SEERS, |_| Request::Outlook),
        (ADMINISTRATORS, |_| Request::Backlog),
        (ADMINISTRATORS, |_| Request::Alerts),
        (ADMINISTRATORS, |_| Request::Volunteers(VolunteerRequest::List)),
        (ADMINISTRATORS, |_| {
            Request::Volunteers(VolunteerRequest::Invite { number: 1, label: String::new(), made_at: 0 })
        }),
        (ADMINISTRATORS, |_| Request::Volunteers(VolunteerRequest::Revoke(1))),
        (ADMINISTRATORS, |_| Request::Configuration),
        (ADMINISTRATORS, |_| Request::Configure(String::new())),
        (NOBODY, |_| {
            Request::Accounts(AccountRequest::Vouched(Vouched::Change(1, Edit::Remove("loner".into()))))
        }),
        (NOBODY, |_| {
            Request::Accounts(AccountRequest::Vouched(Vouched::Guess(Guess {
                user: "owner".into(),
                source: 0,
            })))
        }),
    ];
    let changing_a_running_job: Table = &[
        (MANAGERS, |job| put(job, Block::inline(b"put"))),
        (MANAGERS, |job| Request::Loaded { job, path: "in".into(), block: Ok(Block::inline(b"loaded")) }),
        (MANAGERS, |job| Request::Loaded { job, path: "in".into(), block: Err("it is missing".into()) }),
        (ADMINISTRATORS, |_| {
            Request::ChangeQueues(QueueChange::Release(Hold { user: "owner".into(), queue: None }))
        }),
        (MANAGERS, |job| Request::ChangeQueues(QueueChange::Priority(job, 0))),
        (MANAGERS, |job| Request::Control(job, Control::Suspend)),
        (MANAGERS, |job| Request::Control(job, Control::Resume)),
        (MANAGERS, |job| Request::Control(job, Control::Close)),
        (MANAGERS, |job| Request::Control(job, Control::Cancel)),
        ("yffffffss", |job| {
            Request::Configure(format!("[plugin.probe]\ncommand = 'echo {job}'\ntags = ['none']"))
        }),
    ];
    let changing_an_ended_job: Table = &[
        (MANAGERS, Request::Collected),
        (MANAGERS, |job| Request::Clean { jobs: vec![job], all: false }),
        ("yy-y---ss", |_| Request::Clean { jobs: Vec::new(), all: true }),
    ];

    let department = Department::new().await;
    let (job, operator) = (department.open_job().await, &department.callers[0]);
    let has_block = async || operator.request(Request::Get { job, name: name("A") }).await.unwrap();
    eventually(async || matches!(has_block().await, Reply::Block(_))).await;
    for (kind, table) in
        [of_a_running_job, changing_a_running_job, changing_an_ended_job].into_iter().enumerate()
    {
        for (expected, request) in table {
            let row = department.row(async |_, caller| {
                let job = match kind {
                    0 => job,
                    1 => department.open_job().await,
                    _ => department.ended_job().await,
                };
                of_reply(caller.request(request(job)).await.unwrap(), job)
            });
            assert_eq!(row.await, *expected, "{:.200}", format!("{:?}", request(job)));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_change_to_an_account_against_every_role() {
    let password = |user| AccountCall::Password { user, old: None, new: "long enough".into() };
    type Line<'a> = (&'a str, Role, &'a dyn Fn(String) -> AccountCall);
    let table: [Line; 13] = [
        ("yyyffffss", Role::User, &|user| add(&(user + "-new"), Role::User, Some("lab"))),
        ("yyfffffss", Role::User, &|user| add(&(user + "-new"), Role::Moderator, Some("lab"))),
        ("yyfffffss", Role::User, &|user| add(&(user + "-new"), Role::User, None)),
        ("yyfffffss", Role::User, &|user| AccountCall::Set {
            user,
            organisation: None,
            role: Some(Role::Moderator),
        }),
        ("yyfffffss", Role::User, &|user| AccountCall::Set { user, organisation: Some(None), role: None }),
        ("yyyffffss", Role::User, &password),
        ("yyfffffss", Role::Administrator, &password),
        ("yyyffffss", Role::User, &AccountCall::Remove),
        ("yyfffffss", Role::Moderator, &AccountCall::Remove),
        ("yyyffffss", Role::User, &|user| AccountCall::Issue(Some(user), Order::default())),
        ("yyfffffss", Role::Administrator, &|user| AccountCall::Issue(Some(user), Order::default())),
        ("-yyyyyyss", Role::User, &|_| AccountCall::Issue(None, Order::default())),
        ("yyyyyyyss", Role::User, &|_| AccountCall::SignInTicket),
    ];
    let department = Department::new().await;
    let operator = &department.callers[0];
    for (line, (expected, role, call)) in table.into_iter().enumerate() {
        let row = department.row(async |column, caller| {
            let user = format!("target-{line}-{column}");
            operator.account(add(&user, role, Some("lab"))).await.unwrap();
            of_result(caller.account(call(user)).await)
        });
        assert_eq!(row.await, expected, "line {line}");
    }
    let revocation = department.row(async |_, caller| {
        let Some(Grant::Token(number)) = issue(operator, "owner").await.grant() else { panic!("no token") };
        of_result(caller.account(AccountCall::Revoke(number)).await)
    });
    assert_eq!(revocation.await, "yyyy---ss");
    for (request, expected) in
        [(AccountRequest::Profiles, "yyyyy--ss"), (AccountRequest::Tokens, "yyyy---ss")]
    {
        let row = department.row(async |_, caller| {
            let users = match caller.request(Request::Accounts(request.clone())).await.unwrap() {
                Reply::Accounts(AccountReply::Profiles(all)) => {
                    Vec::from_iter(all.into_iter().map(|it| it.owner.user))
                }
                Reply::Accounts(AccountReply::Tokens(all)) => {
                    all.into_iter().map(|(_, token)| token.user).collect()
                }
                other => return of_reply(other, JobId(0)),
            };
            if users.iter().any(|user| user == "owner") { 'y' } else { '-' }
        });
        assert_eq!(row.await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_call_against_every_role() {
    let department = Department::new().await;
    let (file, owner, member) =
        (department.lab.large_file(), &department.callers[OWNER], department.nodes[0].id);
    let (given, reach) = (stored(&pass_through(owner, &file).await.1), Reach::Relayed);
    let linked = Arc::new(original::describe(&ticket_path(&department.lab.path("a"))).unwrap());
    for (expected, call) in [
        ("yyyyyyyss", Call::Ping),
        ("yyyyyyyss", Call::Members),
        ("yyyyyyyss", Call::Ticket),
        ("yffyfffss", Call::Block { stored: given.clone(), reach }),
        ("yffyfffss", Call::Doubt { stored: given.clone(), reach }),
        ("yffffffss", Call::Locate { stored: given.clone(), reach }),
        ("yffffffss", Call::Seers(vec![linked.clone()])),
        ("yffffffss", Call::Look { member, links: vec![linked.clone()], reach }),
        ("yffffffss", Call::Original { member, linked, reach }),
    ] {
        assert_eq!(department.row(async |_, caller| of_result(caller.offer(&call).await)).await, expected);
    }
    assert_eq!(department.row(async |_, caller| of_result(caller.upload(&file).await)).await, "yyyyyyyss");
    assert_eq!(owner.ticket().await.unwrap().unwrap().secret, department.tickets[OWNER].secret);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_brings_only_its_own_uploads_and_fetches_only_what_it_was_given() {
    let Department { lab, callers, tickets, nodes } = &Department::new().await;
    let (file, owner, loner) = (lab.large_file(), &callers[OWNER], &callers[LONER]);
    let (job, given) = pass_through(owner, &file).await;
    let own = stored(&loner.upload(&file).await.unwrap());
    let open = admit(loner, submission("", true, Vec::new())).await;
    for forged in [
        given.clone(),
        owner.upload(&file).await.unwrap(),
        Block::Stored(Stored::new(stored(&given).id, own.kind, own.size, own.digest).into()),
        Block::Stored(Stored::new(own.id, own.kind, own.size, [0; 32]).into()),
        Block::Linked(original::describe(&ticket_path(&lab.path("a"))).unwrap().into()),
        Block::inline(&[0; 5000]),
    ] {
        let as_code = Submission { code_files: vec![forged.clone()], ..submission("", false, Vec::new()) };
        for request in [
            Request::Submit(submission(PASSES_ON, false, vec![forged.clone()]).into()),
            Request::Submit(as_code.into()),
            Request::Loaded { job: open, path: "in".into(), block: Ok(forged.clone()) },
            put(open, forged),
        ] {
            assert_eq!(of_reply(loner.request(request).await.unwrap(), open), 'f');
        }
    }
    admit(loner, submission(PASSES_ON, false, vec![Block::Stored(own)])).await;

    let mut other = (*stored(&pass_through(loner, &file).await.1)).clone();
    other.id = stored(&given).id;
    assert_eq!(of_result(loner.download(&Block::Stored(other.into()), Vec::new()).await), 'f');
    let moved = Ticket { addresses: nodes[0].ticket.addresses[..1].to_vec(), ..tickets[OWNER].clone() };
    Client::by_ticket(&moved).await.unwrap().save(&given, &lab.path("saved")).await.unwrap();
    assert!(same_bytes(&file, &lab.path("saved")));

    let colleague = &callers[COLLEAGUE];
    let Ok(Reply::Block(shown)) = colleague.request(Request::Get { job, name: name("A") }).await else {
        panic!()
    };
    assert_eq!(of_result(colleague.download(&shown, Vec::new()).await), 'y');
    let away = AccountCall::Set { user: "colleague".into(), organisation: Some(None), role: None };
    callers[0].account(away).await.unwrap();
    assert_eq!(of_result(colleague.download(&shown, Vec::new()).await), 'f');
}

#[tokio::test(flavor = "multi_thread")]
async fn a_submission_is_its_senders_whatever_it_claims_and_a_search_is_limited_after_it_is_narrowed() {
    let Department { callers, .. } = &Department::new().await;
    let (owner, loner) = (&callers[OWNER], &callers[LONER]);
    let first = submission("A.i : system.'calc i' for i in 0..5;", false, Vec::new());
    let terms = Terms { owner: owner.actor().await.unwrap().owner().cloned(), ..Terms::default() };
    let copy = Submission { terms: terms.into(), ..first.clone() };
    let (theirs, own) = (admit(owner, first).await, admit(loner, copy.clone()).await);
    assert_eq!(admit(loner, copy).await, own);
    assert_eq!([jobs(owner).await, jobs(loner).await], [[theirs], [own]]);
    eventually(async || {
        let Reply::Found(found) = loner.request(find(None, 2)).await.unwrap() else {
            panic!("nothing found")
        };
        found.more && found.cards.iter().map(|card| card.job).eq([own.0; 2])
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dashboards_clients_are_checked_like_any_other() {
    let lab = Lab::new();
    let (node, foreign) = (lab.start("a", None).await, lab.start("b", None).await);
    let (operator, password) = (Client::of(&node.daemon.node), Some("long enough".to_owned()));
    let account = AccountCall::Add { user: "analyst".into(), organisation: None, role: Role::User, password };
    operator.account(account).await.unwrap();
    let from = |last| Ipv4Addr::new(192, 0, 2, last).into();
    let sign_in =
        async |user, password, last| operator.sign_in(user, password, Order::default(), from(last)).await;
    for user in ["analyst", "nobody"] {
        let mut outcomes = String::new();
        while outcomes.len() < 20 && !outcomes.ends_with('t') {
            outcomes.push(of_result(sign_in(user, "wrong", 1).await));
        }
        assert!(outcomes.starts_with("sssss") && outcomes.ends_with('t'), "{outcomes}");
    }

    let token = sign_in("analyst", "long enough", 2).await.unwrap();
    let client = operator.as_token(&token.to_string(), from(2)).unwrap();
    assert_eq!(client.actor().await.unwrap().user(), Some("analyst"));
    assert_eq!(of_reply(client.request(Request::Configuration).await.unwrap(), JobId(0)), 'f');
    let forged = Ticket { secret: foreign.ticket.secret.clone(), ..token.clone() };
    for other in [forged, node.ticket.clone(), node.ticket.for_grant(Grant::SignIn)] {
        assert_eq!(of_result(operator.as_token(&other.to_string(), from(2))), 's');
    }
    operator.account(AccountCall::Remove("analyst".into())).await.unwrap();
    assert_eq!(of_result(client.actor().await), 's');
}
