//! Whole nodes in this process, on loopback, driven as terminals drive them.

mod rights;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ride_closure::{MemoryHost, Plan, compile};
use ride_overlay::NodeId;
use ride_site::{
    Block, Event, JobId, JobState, Miss, Reply, Request, Reuse, Seen, Standing, Stored, Submission, Tuning,
};
use tempfile::TempDir;

use crate::daemon::{Daemon, Entry, Options};
use crate::{Client, ClientError, Embedded, Ticket, ticket_path};

/// Folders for nodes and files.
struct Lab(TempDir);

/// A node that is a member.
struct Running {
    daemon: Daemon,
    id: NodeId,
    ticket: Ticket,
}

impl Running {
    async fn admit(mut daemon: Daemon) -> Self {
        let ticket = patiently(daemon.admitted()).await.unwrap();
        Self { id: daemon.me.id, daemon, ticket }
    }

    async fn start(options: Options) -> Self {
        Self::admit(Daemon::start(options).await.unwrap()).await
    }

    async fn stop(self, how: Event) {
        self.daemon.node.tell(how);
        assert!(patiently(self.daemon.close()).await);
    }

    async fn copy(&self, block: &Block) -> Result<(), Miss> {
        patiently(self.daemon.node.services.copy(&stored(block))).await
    }

    /// From now on its dials for calls to `other` fail, until the next view.
    fn lose_the_way_to(&self, other: &Self) {
        let services = &self.daemon.node.services;
        let mut roll = services.view.borrow().as_ref().unwrap().roll().clone();
        let member = roll.members.iter_mut().find(|member| member.id == other.id).unwrap();
        member.addresses = self.daemon.me.addresses.clone();
        services.peers.as_ref().unwrap().follow(&roll.into());
    }
}

impl Lab {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn options(&self, name: &str, ticket: Option<&Ticket>) -> Options {
        Options {
            equipment: Default::default(),
            ticket: ticket.cloned(),
            dir: self.path(name),
            listen: "127.0.0.1:0".parse().unwrap(),
            slots: 1,
            cluster: None,
            allocation_cluster: None,
            ends: None,
            idle_exit: None,
            tags: Vec::new(),
            first_job: JobId(1),
            inherit: Vec::new(),
            take_over: false,
            sockets_only: true,
            tuning: Tuning::default(),
        }
    }

    async fn start(&self, name: &str, ticket: Option<&Ticket>) -> Running {
        Running::start(self.options(name, ticket)).await
    }

    /// Three voters: `a`, `b` and `c`.
    async fn three(&self) -> [Running; 3] {
        let a = self.start("a", None).await;
        let (b, c) = (self.start("b", Some(&a.ticket)).await, self.start("c", Some(&a.ticket)).await);
        self.await_voters(&["a", "b", "c"], 3).await;
        [a, b, c]
    }

    async fn await_voters(&self, names: &[&str], count: usize) {
        for name in names {
            let client = self.client(name).await;
            let has_them = |reply| matches!(reply, Reply::Nodes(view) if view.voters().len() == count);
            eventually(async || has_them(client.request(Request::Nodes).await.unwrap())).await;
        }
    }

    async fn embed(&self, name: &str, first_job: u64) -> Embedded {
        Embedded::start(&self.path(name), 1, Default::default(), JobId(first_job), &[]).await.unwrap()
    }

    async fn client(&self, name: &str) -> Client {
        Client::by_dir(&self.path(name)).await.unwrap()
    }

    /// A file that spans many frames and Yamux windows.
    fn large_file(&self) -> PathBuf {
        self.file_of(1_000_000)
    }

    /// A file that gets a connection of its own, or is shared between stores.
    fn huge_file(&self) -> PathBuf {
        self.file_of(9_000_001)
    }

    fn file_of(&self, size: usize) -> PathBuf {
        let mut bytes = vec![0; size];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        fs::write(self.path("large"), bytes).unwrap();
        self.path("large")
    }

    fn blocks(&self, name: &str) -> Vec<PathBuf> {
        fs::read_dir(self.path(name).join("blocks")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

async fn patiently<T>(step: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), step).await.expect("it hangs")
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..6000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("it never came to hold");
}

async fn members(client: &Client) -> Vec<(NodeId, u64)> {
    let Reply::Nodes(view) = client.request(Request::Nodes).await.unwrap() else { panic!("no members") };
    view.members().iter().map(|member| (member.id, member.boot)).collect()
}

fn draft(plan: Plan) -> Submission {
    Submission {
        is_alone: false,
        token: getrandom::u64().unwrap(),
        plan: plan.into(),
        code_files: Vec::new(),
        loads: Vec::new(),
        fail_fast: false,
        reuse: Reuse::Nothing,
        submitted_at: 0,
        recipients: Vec::new(),
        terms: Default::default(),
    }
}

/// Runs a job that saves what it loads, and gives the saved block.
async fn pass_through(client: &Client, file: &Path) -> (JobId, Block) {
    let mut host = MemoryHost::default();
    host.insert("in", "");
    let text = "A : home.'load in';\n() = A : home.'save out';";
    let plan = compile("main.ride", text, &[], &mut host).ok().unwrap().plan;
    let loads = vec![("in".into(), client.upload(file).await.unwrap())];
    let submission = Submission { loads, ..draft(plan) };
    let admitted = client.request(Request::Submit(submission.into())).await.unwrap();
    let Reply::Admitted(job) = admitted else { panic!("{admitted:?}") };
    let (mut seen, mut saves) = (Seen::default(), Vec::new());
    eventually(async || {
        let reply = client.request(Request::Watch { job, seen }).await.unwrap();
        let Reply::Progress(progress) = reply else { panic!("{reply:?}") };
        seen = progress.seen;
        saves.extend(progress.saves);
        progress.status.state == JobState::Done
    })
    .await;
    (job, saves.pop().unwrap().block)
}

async fn jobs(client: &Client) -> Vec<JobId> {
    let Reply::Jobs(jobs) = client.request(Request::Jobs(None)).await.unwrap() else { panic!("no jobs") };
    jobs.iter().map(|status| status.job).collect()
}

fn stored(block: &Block) -> std::sync::Arc<Stored> {
    block.stored().unwrap().clone()
}

fn same_bytes(a: &Path, b: &Path) -> bool {
    fs::read(a).unwrap() == fs::read(b).unwrap()
}

#[tokio::test]
async fn a_joiner_lands_in_the_first_cluster_and_any_member_answers_by_folder_or_ticket() {
    let lab = Lab::new();
    let a = Running::start(Options { cluster: Some("lab".into()), ..lab.options("a", None) }).await;
    let ticket = Ticket::read(ticket_path(&lab.path("a")).to_str().unwrap()).unwrap();
    // Too long for a socket's address.
    let long = "b".repeat(150);
    let b = lab.start(&long, Some(&ticket)).await;
    assert_eq!(b.daemon.me.cluster, "lab");

    let both = [(a.id, 1), (b.id, 1)];
    assert_eq!(members(&lab.client(&long).await).await, both);
    assert_eq!(members(&Client::by_ticket(&ticket).await.unwrap()).await, both);
}

#[tokio::test]
async fn no_node_is_told_apart_from_a_wrong_ticket() {
    let lab = Lab::new();
    assert!(matches!(Client::by_dir(&lab.path("a")).await, Err(ClientError::NoNode(_))));
    let (a, other) = (lab.start("a", None).await, lab.start("other", None).await);
    let wrong = Ticket { secret: other.ticket.secret.clone(), ..a.ticket.clone() };
    assert!(matches!(Client::by_ticket(&wrong).await, Err(ClientError::Refused(_))));
    assert!(Daemon::start(lab.options("b", Some(&wrong))).await.is_err());
    assert!(!ticket_path(&lab.path("b")).exists());

    let (client, ticket) = (lab.client("a").await, a.ticket.clone());
    a.stop(Event::Leave).await;
    assert!(matches!(client.request(Request::Nodes).await, Err(ClientError::NoNode(_))));
    assert!(matches!(Client::by_dir(&lab.path("a")).await, Err(ClientError::NoNode(_))));
    assert!(matches!(Client::by_ticket(&ticket).await, Err(ClientError::NoNode(_))));
}

#[tokio::test]
async fn more_calls_at_once_than_a_connection_has_streams_are_all_answered() {
    let lab = Lab::new();
    let node = lab.embed("a", 1).await;
    let client = node.client();
    let answers = futures::future::join_all((0..5000).map(|_| members(&client))).await;
    assert!(answers.iter().all(|members| members.len() == 1));
}

#[tokio::test]
async fn a_block_travels_through_any_member_and_goes_with_the_connection_that_uploaded_it() {
    let lab = Lab::new();
    let a = lab.start("a", None).await;
    let b = lab.start("b", Some(&a.ticket)).await;
    let (uploader, file) = (lab.client("a").await, lab.large_file());
    let block = uploader.upload(&file).await.unwrap();

    let reader = Client::by_ticket(&b.ticket).await.unwrap();
    reader.save(&block, &lab.path("new/saved")).await.unwrap();
    assert!(same_bytes(&file, &lab.path("new/saved")));
    reader.download(&block, fs::File::create(lab.path("written")).unwrap()).await.unwrap();
    assert!(same_bytes(&file, &lab.path("written")));
    b.copy(&block).await.unwrap();
    assert!(same_bytes(&file, &lab.blocks("b")[0]));

    drop(uploader);
    eventually(async || lab.blocks("a").is_empty()).await;
    let error = lab.client("a").await.save(&block, &lab.path("late")).await.unwrap_err();
    assert_eq!(error.to_string(), format!("node {} no longer has the block", a.daemon.me));
}

#[tokio::test]
async fn more_huge_blocks_than_get_connections_of_their_own_all_arrive() {
    let lab = Lab::new();
    let a = lab.start("a", None).await;
    let _b = lab.start("b", Some(&a.ticket)).await;
    let (uploader, file) = (lab.client("a").await, lab.huge_file());
    let block = uploader.upload(&file).await.unwrap();
    let save = async |number: usize| {
        let path = lab.path(&format!("saved-{number}"));
        lab.client("b").await.save(&block, &path).await.unwrap();
        assert!(same_bytes(&file, &path));
    };
    patiently(futures::future::join_all((0..10).map(save))).await;
}

#[tokio::test]
async fn nodes_on_one_machine_share_a_sound_file_until_it_is_synced_unless_told_not_to() {
    let lab = Lab::new();
    let near = |name, ticket| Options { sockets_only: false, ..lab.options(name, ticket) };
    let a = Running::start(near("a", None)).await;
    let (b, c) = (Running::start(near("b", Some(&a.ticket))).await, lab.start("c", Some(&a.ticket)).await);
    let (uploader, file) = (lab.client("a").await, lab.huge_file());
    let block = uploader.upload(&file).await.unwrap();
    let inode = |path: &Path| path.metadata().unwrap().ino();
    let (held, store) = (lab.blocks("a").remove(0), &b.daemon.node.services.store);

    b.copy(&block).await.unwrap();
    c.copy(&block).await.unwrap();
    uploader.save(&block, &lab.path("saved")).await.unwrap();
    let copies = [lab.blocks("b").remove(0), lab.blocks("c").remove(0), lab.path("saved")];
    assert_eq!(copies.each_ref().map(|copy| inode(copy) == inode(&held)), [true, false, false]);
    store.sync(&[stored(&block).id]).unwrap();
    assert!(copies.iter().all(|copy| inode(copy) != inode(&held) && same_bytes(&file, copy)));

    store.free(stored(&block).id);
    store.await_removals();
    fs::remove_file(&held).unwrap();
    fs::write(&held, vec![0; block.size() as usize]).unwrap();
    uploader.save(&block, &lab.path("saved")).await.unwrap_err();
    let error = b.copy(&block).await.unwrap_err();
    assert!(matches!(&error, Miss::Spoilt(_, cause) if cause.contains("digest")), "{error:?}");
    assert!(lab.blocks("b").is_empty() && same_bytes(&file, &lab.path("saved")));
}

#[tokio::test]
async fn a_corrupted_transfer_is_an_error_and_leaves_nothing() {
    let lab = Lab::new();
    let a = lab.start("a", None).await;
    let b = lab.start("b", Some(&a.ticket)).await;
    let (uploader, file) = (lab.client("a").await, lab.large_file());
    let block = uploader.upload(&file).await.unwrap();
    let (mut bytes, held) = (fs::read(&file).unwrap(), lab.blocks("a").remove(0));
    bytes[500_000] ^= 1;
    fs::remove_file(&held).unwrap();
    fs::write(&held, bytes).unwrap();

    let error = b.copy(&block).await.unwrap_err();
    assert!(matches!(&error, Miss::Spoilt(_, cause) if cause.contains("digest")), "{error:?}");
    assert_eq!(lab.blocks("b"), [] as [PathBuf; 0]);

    fs::write(lab.path("saved"), "before").unwrap();
    let error = lab.client("b").await.save(&block, &lab.path("saved")).await.unwrap_err();
    assert!(matches!(&error, ClientError::Failed(cause) if cause.contains("digest")), "{error}");
    assert_eq!(fs::read(lab.path("saved")).unwrap(), b"before");
}

#[tokio::test]
async fn a_node_whose_copy_proved_damaged_passes_on_the_holders() {
    let lab = Lab::new();
    let a = lab.start("a", None).await;
    let b = lab.start("b", Some(&a.ticket)).await;
    let (uploader, file) = (lab.client("a").await, lab.large_file());
    let block = uploader.upload(&file).await.unwrap();
    b.copy(&block).await.unwrap();
    let copy = lab.blocks("b").remove(0);
    fs::remove_file(&copy).unwrap();
    fs::write(&copy, vec![0; 1_000_000]).unwrap();

    let reader = lab.client("b").await;
    reader.save(&block, &lab.path("saved")).await.unwrap_err();
    reader.save(&block, &lab.path("saved")).await.unwrap();
    assert!(same_bytes(&file, &lab.path("saved")));
    b.copy(&block).await.unwrap();
    assert!(same_bytes(&file, &copy));
}

#[tokio::test]
async fn a_failed_upload_names_its_cause_on_either_side() {
    let lab = Lab::new();
    let node = lab.embed("a", 1).await;
    let client = node.client();
    let error = client.upload(&lab.path("absent")).await.unwrap_err();
    assert!(matches!(&error, ClientError::Failed(cause) if cause.contains("absent")), "{error}");

    fs::remove_dir(lab.path("a/blocks")).unwrap();
    let error = client.upload(&lab.large_file()).await.unwrap_err();
    assert!(matches!(&error, ClientError::Failed(cause) if cause.contains("a/blocks")), "{error}");
}

#[tokio::test]
async fn a_holder_that_cannot_be_dialled_is_reached_through_another_member() {
    let lab = Lab::new();
    let [a, b, c] = lab.three().await;
    let (uploader, file) = (lab.client("c").await, lab.huge_file());
    let block = uploader.upload(&file).await.unwrap();

    b.lose_the_way_to(&c);
    b.copy(&block).await.unwrap();
    assert!(same_bytes(&file, &lab.blocks("b")[0]));
    assert_eq!(b.daemon.node.services.peers.as_ref().unwrap().relay_to(c.id), Some(a.id));

    let block = uploader.upload(&file).await.unwrap();
    let id = c.id;
    c.stop(Event::Halt).await;
    let error = b.copy(&block).await.unwrap_err();
    assert!(matches!(&error, Miss::Unreachable(cause) if cause.contains(&id.to_string())), "{error:?}");
}

#[tokio::test]
async fn a_node_that_only_dials_out_is_reached_through_a_voter_until_a_join_shows_that_it_can_be_dialled() {
    let lab = Lab::new();
    let a = lab.start("a", None).await;
    let far = |name, ticket| Options { cluster: Some("far".into()), ..lab.options(name, ticket) };
    let reader = Running::start(far("reader", Some(&a.ticket))).await;
    Running::start(far("hidden", Some(&a.ticket))).await.stop(Event::Leave).await;
    // On loopback every node can be dialled, so its folder is told otherwise, and left with nobody to check it.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut folder = crate::folder::Folder::open(&lab.path("hidden")).unwrap();
    let network = folder.state.network.as_mut().unwrap();
    (network.dials_only, network.ticket.addresses) = (true, vec![silent.local_addr().unwrap()]);
    folder.save().unwrap();
    drop(folder);

    let hidden = lab.start("hidden", None).await;
    assert_eq!(hidden.daemon.me.cluster, "far");
    assert_eq!((hidden.daemon.me.dials_only, &hidden.ticket), (true, &a.ticket));
    let client = lab.client("reader").await;
    eventually(async || members(&client).await.contains(&(hidden.id, 3))).await;
    let (uploader, file) = (lab.client("hidden").await, lab.huge_file());
    reader.copy(&uploader.upload(&file).await.unwrap()).await.unwrap();
    assert!(same_bytes(&file, &lab.blocks("reader")[0]));
    assert_eq!(reader.daemon.node.services.peers.as_ref().unwrap().relay_to(hidden.id), Some(a.id));
    assert_eq!(client.logs(JobId(1), None, false).await.unwrap().next().await.unwrap(), None);

    hidden.stop(Event::Leave).await;
    assert!(!Running::start(far("hidden", Some(&a.ticket))).await.daemon.me.dials_only);
}

#[tokio::test]
async fn a_terminal_gets_a_ticket_that_outlives_its_node_and_so_does_the_folder() {
    let lab = Lab::new();
    assert_eq!(lab.embed("e", 1).await.client().ticket().await.unwrap(), None);
    let [a, b, _c] = lab.three().await;
    let asked = lab.client("a").await.ticket().await.unwrap().unwrap();
    let written = || Ticket::read(ticket_path(&lab.path("a")).to_str().unwrap()).unwrap();
    eventually(async || written().split().len() == 3).await;
    assert_eq!(asked.split().len(), 3);

    a.stop(Event::Halt).await;
    assert!(Client::by_ticket(&asked).await.unwrap().members().await.unwrap().contains(&b.id));
    assert_eq!(lab.start("d", Some(&written())).await.daemon.entry, Entry::Joined);
}

#[tokio::test]
async fn voters_that_restart_wait_for_each_other_and_found_nothing() {
    let lab = Lab::new();
    let nodes = lab.three().await;
    let (job, _) = pass_through(&lab.client("a").await, &lab.large_file()).await;
    let (secret, missing) = (nodes[0].ticket.secret.clone(), nodes[2].id.to_string());
    futures::future::join_all(nodes.map(|node| node.stop(Event::Halt))).await;

    let a = Daemon::start(lab.options("a", None)).await.unwrap();
    let reply = patiently(lab.client("a").await.request(Request::Jobs(None))).await.unwrap();
    assert!(matches!(&reply, Reply::NoMajority(cause) if cause.contains(&missing)), "{reply:?}");
    assert!(matches!(*a.node.standing.borrow(), Some(Standing::Waiting(_))));
    assert!(!ticket_path(&lab.path("a")).exists());

    let (a, _b, _c) = tokio::join!(Running::admit(a), lab.start("b", None), lab.start("c", None));
    assert_eq!((a.daemon.entry, &a.ticket.secret), (Entry::Rejoined, &secret));
    assert_eq!(jobs(&lab.client("c").await).await, [job]);
}

#[tokio::test]
async fn a_take_over_needs_no_other_voter_but_a_folder_that_remembers_the_network() {
    let lab = Lab::new();
    let take_over = |name| Options { take_over: true, ..lab.options(name, None) };
    let error = Daemon::start(take_over("new")).await.err().unwrap();
    assert!(error.to_string().contains("does not remember"), "{error}");

    let nodes = lab.three().await;
    let (job, _) = pass_through(&lab.client("b").await, &lab.large_file()).await;
    futures::future::join_all(nodes.map(|node| node.stop(Event::Halt))).await;
    let b = Running::start(take_over("b")).await;
    let client = lab.client("b").await;
    eventually(async || members(&client).await == [(b.id, 2)]).await;
    assert_eq!(jobs(&client).await, [job]);
}

#[tokio::test]
async fn the_last_node_comes_back_with_its_network_even_if_given_its_own_ticket() {
    let lab = Lab::new();
    let a = lab.start("a", None).await;
    let ticket = a.ticket.clone();
    a.stop(Event::Leave).await;
    let a = lab.start("a", Some(&ticket)).await;
    assert_eq!((a.daemon.entry, &a.ticket.secret), (Entry::Rejoined, &ticket.secret));
}

#[tokio::test]
async fn a_founder_that_has_lost_its_books_does_not_use_the_old_secret() {
    let lab = Lab::new();
    let a = lab.start("a", None).await;
    let secret = a.ticket.secret.clone();
    a.stop(Event::Halt).await;
    fs::remove_dir_all(lab.path("a/books")).unwrap();
    let a = lab.start("a", None).await;
    assert_eq!(a.daemon.entry, Entry::Founded);
    assert_ne!(a.ticket.secret, secret);
}

#[tokio::test]
async fn a_first_join_gives_up_when_its_contact_dies_and_no_other_answers() {
    let lab = Lab::new();
    let [a, b, c] = lab.three().await;
    tokio::join!(b.stop(Event::Halt), c.stop(Event::Halt));
    let mut joiner = Daemon::start(lab.options("d", Some(&a.ticket))).await.unwrap();
    a.stop(Event::Halt).await;
    let error = patiently(joiner.admitted()).await.unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(crate::net::SeekError::NoAnswer(_))), "{error}");
}

#[tokio::test]
async fn jobs_and_their_saves_outlast_a_restart() {
    let lab = Lab::new();
    let file = lab.large_file();
    let node = lab.embed("a", 7).await;
    let (first, saved) = pass_through(&node.client(), &file).await;
    node.shutdown().await;

    let node = lab.embed("a", 7).await;
    assert_eq!(jobs(&node.client()).await, [first]);
    node.client().save(&saved, &lab.path("saved")).await.unwrap();
    assert!(same_bytes(&file, &lab.path("saved")));
    assert_eq!([first, pass_through(&node.client(), &file).await.0], [JobId(7), JobId(8)]);
}

#[tokio::test]
async fn joining_another_network_sets_the_old_jobs_aside() {
    let lab = Lab::new();
    let a = lab.start("a", None).await;
    let (job, _) = pass_through(&lab.client("a").await, &lab.large_file()).await;
    a.stop(Event::Leave).await;

    let other = lab.start("other", None).await;
    let _a = lab.start("a", Some(&other.ticket)).await;
    assert_eq!(jobs(&lab.client("a").await).await, []);
    let _old = lab.start("a/before-2", None).await;
    assert_eq!(jobs(&lab.client("a/before-2").await).await, [job]);
}
