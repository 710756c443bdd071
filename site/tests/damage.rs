//! Every kind of damage to the voters' log, on sites whose links and disks are otherwise perfect.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ride_closure::{MemoryHost, compile};
use ride_overlay::{Member, NodeId, Time, View};
use ride_site::*;

type Books = BTreeMap<Book, Vec<u8>>;

#[derive(Default)]
struct Net {
    now: Time,
    nodes: BTreeMap<NodeId, Node>,
    replies: Vec<Reply>,
}

struct Node {
    site: Site,
    books: Books,
    inbox: VecDeque<Event>,
    view: Option<Arc<View>>,
    is_member: bool,
    warnings: Vec<String>,
}

const FOUNDER: NodeId = NodeId(1);

impl Net {
    /// The founder, and others who join it.
    fn of(count: u64) -> Self {
        let mut net = Self::default();
        for id in (1..=count).map(NodeId) {
            net.start(id, 1, Books::new());
            let entry = match id {
                FOUNDER => Event::Found(Arc::new(View::new(vec![Member::new(id, "c", "host")]))),
                _ => Event::Join { contact: FOUNDER },
            };
            net.nodes.get_mut(&id).unwrap().inbox.push_back(entry);
            net.wait(1);
        }
        net
    }

    fn start(&mut self, id: NodeId, boot: u64, books: Books) {
        let config = Config::new(Member { boot, ..Member::new(id, "c", "host") });
        let site = Site::open(config, Disk { books: books.clone().into_iter().collect(), ..Disk::default() })
            .unwrap();
        self.nodes.insert(
            id,
            Node { site, books, inbox: VecDeque::new(), view: None, is_member: false, warnings: vec![] },
        );
    }

    fn wait(&mut self, seconds: u32) {
        for _ in 0..seconds * 20 {
            self.now += Duration::from_millis(50);
            Vec::from_iter(self.nodes.keys().copied()).repeat(3).into_iter().for_each(|id| self.turn(id));
        }
    }

    fn turn(&mut self, id: NodeId) {
        let (node, mut effects, mut packets) = (self.nodes.get_mut(&id).unwrap(), Vec::new(), Vec::new());
        node.inbox.drain(..).for_each(|event| node.site.handle(self.now, event, &mut effects));
        node.site.flush(self.now, &mut effects);
        for effect in effects {
            match effect {
                Effect::Send { to, packet } => packets.push((to, packet)),
                Effect::Append { book, bytes } => node.books.entry(book).or_default().extend(bytes),
                Effect::Replace { book, bytes } => _ = node.books.insert(book, bytes),
                Effect::Sync { id, .. } => node.inbox.push_back(Event::Synced { id, result: Ok(()) }),
                Effect::Read { id, .. } => node.inbox.push_back(Event::Read { id, books: Vec::new() }),
                Effect::View(view) => node.view = Some(view),
                Effect::Standing(standing) => node.is_member = standing == Standing::Member,
                Effect::Warn(warning) => node.warnings.push(warning),
                Effect::Reply { reply, .. } => self.replies.push(reply),
                _ => {}
            }
        }
        for (to, packet) in packets {
            self.nodes
                .get_mut(&to)
                .into_iter()
                .for_each(|to| to.inbox.push_back(Event::Packet { from: id, packet: packet.clone() }));
        }
    }

    fn ask(&mut self, request: Request) -> Reply {
        self.nodes.get_mut(&FOUNDER).unwrap().inbox.push_back(Event::Request { id: RequestId(1), request });
        self.wait(1);
        self.replies.pop().expect("a reply")
    }

    /// Runs a job that keeps the number as `N`.
    fn keep(&mut self, number: u64) {
        let text = format!("N : system.'calc {number}' with keep;");
        let plan = Arc::new(compile("main.ride", &text, &[], &mut MemoryHost::default()).unwrap().plan);
        let (code_files, loads, reuse) = (Vec::new(), Vec::new(), Reuse::Nothing);
        let submission = Submission {
            token: number,
            plan,
            code_files,
            loads,
            fail_fast: false,
            is_alone: false,
            reuse,
            submitted_at: 0,
            recipients: Vec::new(),
            terms: Default::default(),
        };
        assert!(
            matches!(self.ask(Request::Submit(Box::new(submission))), Reply::Admitted(job) if job.0 == number)
        );
    }

    /// Whether the job's number is there. Another's never is.
    fn has(&mut self, job: u64) -> bool {
        let name = TypedName { family: "N".to_owned(), segments: Default::default() };
        match self.ask(Request::Get { job: JobId(job), name }) {
            Reply::Block(block) => assert_eq!(block, system::number(job as i64), "in job {job}"),
            _ => return false,
        }
        true
    }
}

/// The founder's books with a bit flipped in the log, or with the log cut, in every record at least once.
fn damaged(net: &Net) -> impl Iterator<Item = (bool, Books)> + use<> {
    let books = net.nodes[&FOUNDER].books.clone();
    let places = (0..books[&Book::Council].len()).step_by(29);
    places.flat_map(|at| [(at, true), (at, false)]).map(move |(at, flip)| {
        let mut books = books.clone();
        let log = books.get_mut(&Book::Council).unwrap();
        if flip {
            log[at] ^= 4
        } else {
            log.truncate(at)
        }
        (flip, books)
    })
}

#[test]
fn a_flipped_bit_costs_a_sole_voter_one_job_at_most_and_is_reported() {
    let mut net = Net::of(1);
    (1..=3).for_each(|job| net.keep(job));
    let mut lost = 0;
    for (flip, books) in damaged(&net) {
        net.start(FOUNDER, 2, books);
        net.wait(1);
        let kept = (1..=3).filter(|&job| net.has(job)).count();
        let founder = &net.nodes[&FOUNDER];
        assert!(founder.is_member);
        assert!(!flip || (kept >= 2 && founder.warnings[0].contains("council is cut short or damaged")));
        lost += 3 - kept;
    }
    assert!(lost > 0);
}

#[test]
fn a_founder_with_a_damaged_log_never_goes_on_alone_and_gets_it_back_from_the_others() {
    let mut net = Net::of(3);
    net.keep(1);
    let others = [NodeId(2), NodeId(3)].map(|id| (id, net.nodes[&id].books.clone()));
    for (_, books) in damaged(&net) {
        net.nodes.clear();
        net.start(FOUNDER, 2, books);
        net.wait(1);
        let founder = &net.nodes[&FOUNDER];
        assert!(!founder.is_member && founder.view.as_ref().unwrap().voters().len() == 3);

        others.iter().for_each(|(id, books)| net.start(*id, 2, books.clone()));
        net.wait(4);
        assert!(net.nodes.values().all(|node| node.is_member) && net.has(1));
    }
}
