//! Whole nodes in this process, on loopback, driven as terminals drive them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ride_closure::{MemoryHost, compile};
use ride_overlay::NodeId;
use ride_site::{Block, JobId, JobState, Reply, Request, Seen, Stored, Submission};
use tempfile::TempDir;

use crate::daemon::{Daemon, Options};
use crate::{Client, ClientError, Embedded, Ticket, ticket_path};

/// Folders for nodes and files.
struct Lab(TempDir);

impl Lab {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn options(&self, name: &str, ticket: Option<&Ticket>) -> Options {
        Options {
            ticket: ticket.cloned(),
            dir: self.path(name),
            listen: "127.0.0.1:0".parse().unwrap(),
            slots: 1,
            cluster: None,
            tags: Vec::new(),
            first_job: JobId(1),
        }
    }

    async fn start(&self, name: &str, ticket: Option<&Ticket>) -> Daemon {
        Daemon::start(self.options(name, ticket)).await.unwrap()
    }

    async fn client(&self, name: &str) -> Client {
        Client::by_dir(&self.path(name)).await.unwrap()
    }

    /// A file that spans many frames and Yamux windows.
    fn large_file(&self) -> PathBuf {
        let mut bytes = vec![0; 1_000_000];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        fs::write(self.path("large"), bytes).unwrap();
        self.path("large")
    }

    fn blocks(&self, name: &str) -> Vec<PathBuf> {
        fs::read_dir(self.path(name).join("blocks")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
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
    let Reply::Nodes(members) = client.request(Request::Nodes).await.unwrap() else { panic!("no members") };
    members.iter().map(|member| (member.id, member.boot)).collect()
}

/// Runs a job that saves what it loads, and gives the saved block.
async fn pass_through(client: &Client, file: &Path) -> (JobId, Block) {
    let mut host = MemoryHost::default();
    host.insert("in", "");
    let text = "A : home.'load in';\n() = A : home.'save out';";
    let plan = compile("main.ride", text, &[], &mut host).ok().unwrap().plan.into();
    let loads = vec![("in".into(), client.upload(file).await.unwrap())];
    let submission = Submission { plan, code_files: Vec::new(), loads, fail_fast: false, submitted_at: 0 };
    let admitted = client.request(Request::Submit(submission.into())).await.unwrap();
    let Reply::Admitted { job, origin } = admitted else { panic!("{admitted:?}") };
    let (mut seen, mut saves) = (Seen::default(), Vec::new());
    eventually(async || {
        let reply = client.request(Request::Watch { job, origin, seen }).await.unwrap();
        let Reply::Progress(progress) = reply else { panic!("{reply:?}") };
        seen = progress.seen;
        saves.extend(progress.saves);
        progress.status.state == JobState::Done
    })
    .await;
    (job, saves.remove(0).block)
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
    let a = Daemon::start(Options { cluster: Some("lab".into()), ..lab.options("a", None) }).await.unwrap();
    let ticket = Ticket::read(ticket_path(&lab.path("a")).to_str().unwrap()).unwrap();
    // Too long for a socket's address.
    let long = "b".repeat(150);
    let b = lab.start(&long, Some(&ticket)).await;
    assert_eq!(b.me.cluster, "lab");

    let both = [(a.me.id, 1), (b.me.id, 1)];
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
    a.leave().await;
    assert!(matches!(client.request(Request::Nodes).await, Err(ClientError::NoNode(_))));
    assert!(matches!(Client::by_dir(&lab.path("a")).await, Err(ClientError::NoNode(_))));
    assert!(matches!(Client::by_ticket(&ticket).await, Err(ClientError::NoNode(_))));
}

#[tokio::test]
async fn more_calls_at_once_than_a_connection_has_streams_are_all_answered() {
    let lab = Lab::new();
    let node = Embedded::start(&lab.path("a"), 1, JobId(1)).await.unwrap();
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
    b.node.services.copy(stored(&block)).await.unwrap();
    assert!(same_bytes(&file, &lab.blocks("b")[0]));

    drop(uploader);
    eventually(async || lab.blocks("a").is_empty()).await;
    let error = lab.client("a").await.save(&block, &lab.path("late")).await.unwrap_err();
    assert_eq!(error.to_string(), format!("node {} no longer has the block", a.me.id));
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

    let error = b.node.services.copy(stored(&block)).await.unwrap_err();
    assert!(error.to_string().contains("digest"), "{error}");
    assert_eq!(lab.blocks("b"), [] as [PathBuf; 0]);

    fs::write(lab.path("saved"), "before").unwrap();
    let error = lab.client("b").await.save(&block, &lab.path("saved")).await.unwrap_err();
    assert!(matches!(&error, ClientError::Failed(cause) if cause.contains("digest")), "{error}");
    assert_eq!(fs::read(lab.path("saved")).unwrap(), b"before");
}

#[tokio::test]
async fn a_failed_upload_names_its_cause_on_either_side() {
    let lab = Lab::new();
    let node = Embedded::start(&lab.path("a"), 1, JobId(1)).await.unwrap();
    let client = node.client();
    let error = client.upload(&lab.path("absent")).await.unwrap_err();
    assert!(matches!(&error, ClientError::Failed(cause) if cause.contains("absent")), "{error}");

    fs::remove_dir(lab.path("a/blocks")).unwrap();
    let error = client.upload(&lab.large_file()).await.unwrap_err();
    assert!(matches!(&error, ClientError::Failed(cause) if cause.contains("a/blocks")), "{error}");
}

#[tokio::test]
async fn a_restarted_node_rejoins_with_no_ticket_or_founds_the_same_network_again() {
    let lab = Lab::new();
    let a = lab.start("a", None).await;
    let b = lab.start("b", Some(&a.ticket)).await;
    let (a_id, ticket) = (a.me.id, a.ticket.clone());
    a.leave().await;
    let a = lab.start("a", None).await;
    assert!(!a.founded);
    assert_eq!(members(&lab.client("a").await).await, [(b.me.id, 1), (a_id, 2)]);

    b.leave().await;
    a.leave().await;
    let a = lab.start("a", Some(&ticket)).await;
    assert!(a.founded);
    assert_eq!(a.ticket.secret, ticket.secret);
}

#[tokio::test]
async fn records_and_their_blocks_outlast_a_restart_and_a_damaged_one_costs_only_its_job() {
    let lab = Lab::new();
    let file = lab.large_file();
    let start = async || Embedded::start(&lab.path("a"), 1, JobId(7)).await.unwrap();
    let node = start().await;
    let (first, saved) = pass_through(&node.client(), &file).await;
    let (second, _) = pass_through(&node.client(), &file).await;
    assert_eq!([first, second], [JobId(7), JobId(8)]);
    node.shutdown().await;
    assert_eq!(lab.blocks("a").len(), 2);

    fs::write(lab.path("a/records/8"), "ride record").unwrap();
    let node = start().await;
    assert_eq!(jobs(&node.client()).await, [first]);
    assert_eq!(lab.blocks("a").len(), 1);
    node.client().save(&saved, &lab.path("saved")).await.unwrap();
    assert!(same_bytes(&file, &lab.path("saved")));
    assert_eq!(pass_through(&node.client(), &file).await.0, JobId(9));
    let unclaimed: Vec<_> = fs::read_dir(lab.path("a/records/unclaimed")).unwrap().flatten().collect();
    assert!(matches!(&unclaimed[..], [block] if same_bytes(&file, &block.path())));
}

#[tokio::test]
async fn a_record_of_a_later_version_stops_the_start_and_loses_nothing() {
    let lab = Lab::new();
    let node = Embedded::start(&lab.path("a"), 1, JobId(1)).await.unwrap();
    pass_through(&node.client(), &lab.large_file()).await;
    node.shutdown().await;

    fs::write(lab.path("a/records/1"), "ride record 999\n").unwrap();
    let error = Embedded::start(&lab.path("a"), 1, JobId(1)).await.err().unwrap();
    assert!(format!("{error:#}").contains("has format version 999"), "{error:#}");
    assert_eq!(lab.blocks("a").len(), 1);
}

#[tokio::test]
async fn joining_another_network_sets_the_old_jobs_aside() {
    let lab = Lab::new();
    let a = lab.start("a", None).await;
    let (job, _) = pass_through(&lab.client("a").await, &lab.large_file()).await;
    a.leave().await;

    let other = lab.start("other", None).await;
    let _a = lab.start("a", Some(&other.ticket)).await;
    assert_eq!(jobs(&lab.client("a").await).await, []);
    let _old = lab.start("a/before-2", None).await;
    assert_eq!(jobs(&lab.client("a/before-2").await).await, [job]);
}
