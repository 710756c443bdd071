//! Job records are stored, so each released version of them must go on opening.

use std::sync::Arc;

use ride_closure::{MemoryHost, Value, compile};
use ride_overlay::{Member, NodeId, Time, View};
use ride_site::*;

const PROGRAM: &str = "
    param NOTE = 'note';
    N.i : system.'calc 6 / i' for i in 0..3 with keep, retries = 1, time = '1m';
    Big.s? Other.s? = N.1 : 'code $NOTE' for s in ('a');
    Pair.i = N.i Lost.(i + 1) : system.sum where !(i < 0);
    Lost.* = N.(0..2) : program;
    Gone.s = Other.s : system.link;
    () = Big.s : home.'save out/$s';";

const VERSION_1: &[u8] = include_bytes!("record-1.bin");

fn site() -> Site {
    let (cluster, host) = ("cluster-0".to_owned(), "host".to_owned());
    let me = Member { id: NodeId(1), boot: 1, cluster, slots: 1, tags: vec![], host, addresses: vec![] };
    let mut site = Site::new(Config { me: me.clone(), first_job: JobId(7), notes: false, planted_bug: None });
    site.handle(Time::ZERO, Event::Found(Arc::new(View::new(vec![me]))), &mut Vec::new());
    site
}

fn big() -> Block {
    let id = BlockId { holder: NodeId(1), number: 9 };
    Block::Stored(Arc::new(Stored { id, kind: Kind::File, size: 5000, digest: [3; 32] }))
}

/// The effects of an event, with every closure that it starts writing only its first result.
fn settle(site: &mut Site, event: Event) -> Vec<Effect> {
    let mut effects = Vec::new();
    site.handle(Time::ZERO, event, &mut effects);
    for _ in 0..50 {
        site.flush(Time::ZERO, &mut effects);
        if let Some(Effect::Start(task)) =
            effects.extract_if(.., |effect| matches!(effect, Effect::Start(_))).next()
        {
            let outcome = Outcome::Made(vec![Made::One(big()), Made::Unwritten]);
            site.handle(Time::ZERO, Event::Finished { attempt: task.attempt, outcome }, &mut Vec::new());
        }
    }
    effects
}

fn ask(site: &mut Site, request: Request) -> Reply {
    match settle(site, Event::Request { id: RequestId(1), request }).pop() {
        Some(Effect::Reply { reply, .. }) => reply,
        other => panic!("no reply, but {other:?}"),
    }
}

/// If this fails, the format has changed: raise `JobRecord::VERSION`, and migrate the old one.
#[test]
fn a_job_leaves_a_record_of_the_current_version() {
    let plan = Arc::new(compile("main.ride", PROGRAM, &[], &mut MemoryHost::default()).unwrap().plan);
    let submission =
        Submission { plan, code_files: vec![], loads: vec![], fail_fast: false, submitted_at: 1 };
    let request = Request::Submit(Box::new(submission));
    let effects = settle(&mut site(), Event::Request { id: RequestId(1), request });
    let Some(Effect::Record(record)) = effects.last() else { panic!("no record among {effects:?}") };
    assert_eq!((JobRecord::VERSION, &codec::encode(record).unwrap()[..]), (1, VERSION_1));
}

#[test]
fn a_record_of_version_1_gives_its_status_saves_and_kept_blocks() {
    let mut site = site();
    let record: JobRecord = codec::decode(VERSION_1).unwrap();
    assert_eq!(record.blocks(), [big().stored().unwrap().id]);
    settle(&mut site, Event::Restore(Box::new(record)));

    let watch = Request::Watch { job: JobId(7), origin: NodeId(1), seen: Seen::default() };
    let Reply::Progress(progress) = ask(&mut site, watch) else { panic!("no progress") };
    assert_eq!(progress.status.state, JobState::Failed);
    assert_eq!(progress.status.failures[0].fault.cause, "division by zero");
    assert_eq!(progress.saves, [Save { path: "out/a".to_owned(), block: big() }]);

    let name = TypedName { family: "N".to_owned(), segments: [Value::Int(2)].into_iter().collect() };
    let kept = ask(&mut site, Request::Get { job: JobId(7), name });
    assert!(matches!(kept, Reply::Block(block) if block == Block::inline(b"3\n")));
}
