//! Three sites that pass packets at once, with books in memory.

use std::collections::VecDeque;

use ride_closure::{MemoryHost, Search, Value, compile};
use ride_overlay::{Member, View};

use super::*;
use crate::{Config, Disk, Event, Find, Found, Reply, Request, RequestId, Reuse, Site, Submission};

const JOB: JobId = JobId(1);

struct Network {
    sites: Vec<Site>,
    books: Vec<BTreeMap<Book, Vec<u8>>>,
    plan: Arc<Plan>,
    now: Time,
    searches: usize,
}

fn plan() -> Arc<Plan> {
    compile("main.ride", "\nTile.i : system.'calc i' for i in 0..0;", &[], &mut MemoryHost::default())
        .unwrap()
        .plan
        .into()
}

fn listed<'a>(plan: &'a Arc<Plan>, name: &'a Name) -> Listed<'a> {
    Listed { plan, name, size: 0, maker: Maker::Rule(0), labels: "", keep: false, version: 0, buddy: None }
}

fn node(site: usize) -> NodeId {
    NodeId(site as u64 + 1)
}

fn tile(number: i64) -> Name {
    Name { family: Family(0), segments: [Value::Int(number)][..].into() }
}

impl Network {
    /// With one job, which has ended and made nothing.
    fn new() -> Self {
        let members = Vec::from_iter((0..3).map(|site| Member::new(node(site), "cluster-0", "host")));
        let open = |me: &Member| Site::open(Config::new(me.clone()), Disk::default()).unwrap();
        let (sites, books) = (members.iter().map(open).collect(), vec![BTreeMap::new(); 3]);
        let mut network = Self { sites, books, plan: plan(), now: Time::ZERO, searches: 0 };
        let view = Arc::new(View::new(members));
        network.settle((0..3).map(|site| (site, Event::Found(view.clone()))).collect());
        let submission = Submission {
            token: 1,
            plan: network.plan.clone(),
            code_files: Vec::new(),
            loads: Vec::new(),
            fail_fast: false,
            is_alone: false,
            reuse: Reuse::Nothing,
            submitted_at: 0,
            recipients: Vec::new(),
            terms: Default::default(),
        };
        assert!(matches!(network.ask(Request::Submit(submission.into())), Reply::Admitted(JOB)));
        network
    }

    /// Lets a second pass, and gives the last reply.
    fn settle(&mut self, mut events: VecDeque<(usize, Event)>) -> Option<Reply> {
        let mut last = None;
        for _ in 0..100 {
            self.now += Duration::from_millis(10);
            let mut turns = VecDeque::from_iter(events.drain(..).map(|(site, event)| (site, Some(event))));
            turns.extend((0..3).map(|site| (site, None)));
            while let Some((site, event)) = turns.pop_front() {
                let mut effects = Vec::new();
                event.into_iter().for_each(|event| self.sites[site].handle(self.now, event, &mut effects));
                self.sites[site].flush(self.now, &mut effects);
                for effect in effects {
                    match effect {
                        Effect::Reply { reply, .. } => last = Some(reply),
                        effect => turns.extend(self.apply(site, effect).map(|(to, event)| (to, Some(event)))),
                    }
                }
            }
        }
        last
    }

    fn apply(&mut self, site: usize, effect: Effect) -> Option<(usize, Event)> {
        let own = &mut self.books[site];
        let read = |books: Vec<Book>| {
            Vec::from_iter(books.into_iter().filter_map(|b| Some((b, own.get(&b)?.clone()))))
        };
        match effect {
            Effect::Send { to, packet } => {
                return Some((to.0 as usize - 1, Event::Packet { from: node(site), packet }));
            }
            Effect::Sync { id, .. } => return Some((site, Event::Synced { id, result: Ok(()) })),
            Effect::Read { id, books, .. } => return Some((site, Event::Read { id, books: read(books) })),
            Effect::Search { id, books, lookup } => {
                self.searches += 1;
                return Some((site, Event::Searched { id, findings: scan_books(&lookup, &read(books)) }));
            }
            Effect::Append { book, bytes } => own.entry(book).or_default().extend(bytes),
            Effect::Remove(book) => _ = own.remove(&book),
            _ => {}
        }
        None
    }

    fn ask(&mut self, request: Request) -> Reply {
        self.settle([(1, Event::Request { id: RequestId(1), request })].into()).expect("a reply")
    }

    fn list(&mut self, site: usize, generation: u64, listed: Listed<'_>) {
        self.sites[site].core.catalog.add(Tag { job: JOB, generation }, listed);
    }

    fn find(&mut self, query: &str, limit: usize) -> Found {
        let search = Search::parse(query).unwrap();
        match self.ask(Request::Find(Find { search, job: None, limit, after: None, passed: 0 })) {
            Reply::Found(found) => found,
            other => panic!("{other:?}"),
        }
    }

    fn names(&mut self, query: &str, limit: usize) -> String {
        let found = self.find(query, limit);
        let names = found.cards.iter().map(|card| card.name()).chain(found.more.then(|| "...".to_owned()));
        Vec::from_iter(names).join(" ")
    }
}

#[test]
fn names_from_all_sites_merge_in_order_after_one_search_at_each() {
    let (mut network, plan) = (Network::new(), plan());
    for n in 0..3000 {
        let buddy = Some(node(n as usize % 2));
        network.list(n as usize % 3, 1, Listed { keep: n % 5 == 0, buddy, ..listed(&plan, &tile(n)) });
    }
    assert_eq!(network.names("state:kept", 4), "Tile.0 Tile.5 Tile.10 Tile.15 ...");
    assert_eq!(network.searches, 3);
    assert_eq!(network.find("maker:main.ride:2", 3000).cards.len(), 3000);
    assert_eq!(network.names("Tile.2999", 1), "Tile.2999");
}

#[test]
fn a_family_that_the_plan_lacks_is_spelt_by_its_first_segment() {
    let (mut network, plan) = (Network::new(), plan());
    for family in ["Put", "Other", "Put"] {
        let name = Name { family: Family::OTHER, segments: [Value::text(family), Value::Int(3)][..].into() };
        network.list(0, 1, Listed { maker: Maker::Place("ride put".into()), ..listed(&plan, &name) });
        network.list(0, 1, listed(&plan, &tile(1)));
    }
    assert_eq!(network.names("maker:\"ride put\"", 9), "Other.3 Put.3");
    assert_eq!(network.names("maker:main.ride", 9), "Tile.1");
}

#[test]
fn only_the_latest_value_of_a_name_counts_wherever_it_is() {
    let (mut network, plan) = (Network::new(), plan());
    for n in 0..100 {
        let name = tile(n);
        network.list(0, 1, Listed { labels: "old", version: 7, ..listed(&plan, &name) });
        if n % 30 != 29 {
            network.list(1, 2, Listed { labels: "old again", ..listed(&plan, &name) });
            network.list(2, 2, Listed { size: 9, version: 1, ..listed(&plan, &name) });
        }
    }
    assert_eq!(network.names("old", 2), "Tile.29 Tile.59 ...");
    assert_eq!(network.names("old", 3), "Tile.29 Tile.59 Tile.89");
    assert_eq!(network.names("again", 1), "");
    assert_eq!(network.find("Tile.3", 5).cards[0].size, Some(9));
}

#[test]
fn past_the_limit_only_kept_and_labelled_names_are_listed_and_that_is_told() {
    let (mut network, plan) = (Network::new(), plan());
    network.sites[2].core.catalog.plain_names.insert(JOB, PLAIN_NAMES_MAX - 1);
    network.list(2, 1, listed(&plan, &tile(0)));
    assert_eq!(network.find("*", 9).cut, []);
    (1..4).for_each(|n| network.list(2, 1, Listed { keep: n == 3, ..listed(&plan, &tile(n)) }));
    assert_eq!(network.names("*", 9), "Tile.0 Tile.3");
    assert_eq!(network.find("nothing", 9).cut, [JOB]);
}

#[test]
fn an_heir_takes_each_page_once_and_a_forgotten_job_leaves_no_book() {
    let (mut network, plan) = (Network::new(), plan());
    (0..2000).for_each(|n| network.list(0, 1, Listed { keep: true, ..listed(&plan, &tile(n)) }));
    network.settle([].into());
    let book = Book::Names(JOB, Tier::Prized);
    for _ in 0..2 {
        Catalog::bequeath(
            JOB,
            &network.books[0][&book].repeat(2),
            node(2),
            &mut network.sites[0].core.outbox,
        );
        network.settle([].into());
        assert!(network.books[2][&book] == network.books[0][&book]);
    }
    network.ask(Request::Clean { jobs: vec![JOB], all: false });
    assert!(network.books.iter().all(|books| !books.contains_key(&book)));
}
