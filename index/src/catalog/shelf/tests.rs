use std::io::Write;
use std::time::Instant;

use fastrand::Rng;
use ride_closure::{Search, Value};
use tempfile::TempDir;

use super::*;
use crate::catalog::{Head, Hit, Row};

const WORDS: [&str; 9] = ["hot", "Hotel", "cold", "frame", "3", "31", "notes.txt", "été", "tile"];
const SEGMENTS: [&str; 8] = ["0", "3", "4", "31", "03", "hot", "notes.txt", "left lobe"];
const FAMILIES: [&str; 3] = ["Tile", "Tiles", "Hot_frame"];

/// A shelf over books in which each page follows its length.
struct Library {
    dir: TempDir,
    shelf: Shelf,
    books: Vec<Source>,
    pages: Vec<(u64, Page)>,
    warnings: usize,
}

fn decode(bytes: &[u8]) -> Box<dyn Iterator<Item = (Range<usize>, Page)> + '_> {
    let mut end = 0;
    let records = std::iter::from_fn(move || {
        let (start, (length, rest)) = (end, bytes[end..].split_first_chunk()?);
        let value = rest.get(..u32::from_le_bytes(*length) as usize)?;
        end += 4 + value.len();
        Some(schema::decode(value).ok().map(|page| (start..end, page)))
    });
    Box::new(records.flatten())
}

impl Library {
    fn new(rows_per_volume: usize) -> Self {
        let dir = TempDir::new().unwrap();
        let shelf = Shelf { rows_per_volume, ..Shelf::new(dir.path().join("catalog"), decode) };
        let book = |(job, name)| Source { job, path: dir.path().join(name) };
        let books = [(1, "a"), (1, "b"), (2, "c")].map(book).into();
        Self { dir, shelf, books, pages: Vec::new(), warnings: 0 }
    }

    fn filled(rng: &mut Rng, rows_per_volume: usize) -> Self {
        let mut library = Self::new(rows_per_volume);
        (0..12).for_each(|_| library.grow(rng));
        library
    }

    fn append_bytes(&self, book: usize, value: &[u8]) {
        let mut file = fs::File::options().create(true).append(true).open(&self.books[book].path).unwrap();
        file.write_all(&[&(value.len() as u32).to_le_bytes(), value].concat()).unwrap();
    }

    /// Each row has a stamp of its own, so that the latest value of a name is never in doubt.
    fn grow(&mut self, rng: &mut Rng) {
        let head =
            |(n, family): (usize, &str)| Head { family: family.into(), maker: format!("m.ride:{}", n * 11) };
        let row = |version| Row {
            head: rng.u32(..3),
            segments: (0..rng.usize(..4)).map(|_| Value::text(pick(rng, &SEGMENTS))).collect(),
            size: [0, 1, 5, 9, 1000, u64::MAX][rng.usize(..6)],
            version,
            is_kept: rng.bool(),
            labels: Vec::from_iter((0..rng.usize(..4)).map(|_| pick(rng, &WORDS))).join(" ").into(),
        };
        let rows = (0..60).map(row).collect();
        let heads = FAMILIES.into_iter().enumerate().map(head).collect();
        let (generation, node) = (self.pages.len() as u64, pick(rng, &["ab12", "ac34"]).into());
        let (book, page) = (rng.usize(..3), Page { generation, node, is_cut: false, heads, rows });
        self.append_bytes(book, &schema::encode(&page).unwrap());
        self.pages.push((self.books[book].job, page));
    }

    fn search(&mut self, lookup: &Lookup) -> Findings {
        self.shelf.search(&self.books, lookup, &AtomicBool::new(false), |_| self.warnings += 1)
    }

    fn scan(&self, lookup: &Lookup) -> Vec<Hit> {
        let mut findings = Findings::default();
        for (job, page) in &self.pages {
            findings.merge(Findings::scan(lookup, *job, [page.clone()]), lookup.limit());
        }
        findings.hits
    }

    #[track_caller]
    fn assert_complete(&mut self) {
        let all = matches("*", usize::MAX);
        assert_eq!(self.search(&all).hits, self.scan(&all));
    }

    fn restart(&mut self) {
        self.shelf.series.clear();
    }

    fn files(&self) -> Vec<PathBuf> {
        let inside =
            |paths: Vec<PathBuf>| paths.iter().flat_map(|path| entries(path)).map(|e| e.path()).collect();
        let mut files: Vec<_> = inside(inside(inside(vec![self.shelf.folder.clone()])));
        files.sort();
        files
    }
}

fn pick(rng: &mut Rng, texts: &[&'static str]) -> &'static str {
    texts[rng.usize(..texts.len())]
}

fn matches(query: &str, limit: usize) -> Lookup {
    Lookup::Matches { search: Search::parse(query).unwrap(), after: None, limit }
}

fn any_query(rng: &mut Rng, depth: usize) -> String {
    let (word, other) = (pick(rng, &WORDS), pick(rng, &WORDS));
    let field = pick(rng, &["", "", "label:", "name:"]);
    match rng.usize(..if depth == 0 { 6 } else { 12 }) {
        0 => format!("{field}{word}"),
        1 => format!("{field}\"{word} {other}\"{}", pick(rng, &["", "*"])),
        2 => format!("{field}{}*", pick(rng, &["", "h", "hot", "3", "é", "til"])),
        3 => {
            let segment =
                |rng: &mut Rng| if rng.bool() { ".*".into() } else { format!(".'{}'", pick(rng, &SEGMENTS)) };
            pick(rng, &["Tile", "Tiles", "*"]).to_owned()
                + &String::from_iter((0..rng.usize(1..4)).map(|_| segment(rng)))
        }
        4 => format!(
            "size:{}",
            pick(rng, &["0", ">5", "<=5", "<0", "[1 TO 9}", "*", ">1000", "IN [1 9]", "IN []"])
        ),
        5 => {
            let terms = "family:Tile family:Til* maker:m.ride maker:m.ride:1 maker:m.ride:11 node:a node:ab job:1 \
                         job:>1 state:made state:kept state:waiting";
            pick(rng, &Vec::from_iter(terms.split_whitespace())).to_owned()
        }
        6 | 7 => format!("-{}", any_query(rng, depth - 1)),
        n => {
            let parts = Vec::from_iter((0..rng.usize(2..4)).map(|_| any_query(rng, depth - 1)));
            format!("({})", parts.join(if n % 2 == 0 { " " } else { " OR " }))
        }
    }
}

#[test]
fn the_index_finds_what_the_search_matches() {
    let mut rng = Rng::with_seed(1);
    let mut library = Library::filled(&mut rng, 100);
    let all = library.scan(&matches("*", usize::MAX));
    let mut partial = 0;
    for _ in 0..600 {
        let search = Search::parse(&any_query(&mut rng, 3)).unwrap();
        let after = rng.bool().then(|| Box::new(all[rng.usize(..all.len())].card.clone()));
        let is_wanted =
            |hit: &&Hit| search.matches(&hit.card) && after.iter().all(|a| a.order(&hit.card).is_lt());
        let wanted = Vec::from_iter(all.iter().filter(is_wanted).cloned());
        let lookup = |limit| Lookup::Matches { search: search.clone(), after: after.clone(), limit };
        let hits = library.search(&lookup(usize::MAX)).hits;
        assert!(hits.iter().all(|hit| is_wanted(&hit)), "{}", search.text());
        let limit = rng.usize(1..20);
        assert!(library.search(&lookup(limit)).hits.iter().eq(hits.iter().take(limit)), "{}", search.text());
        let later = library.search(&Lookup::Later(hits.clone())).hits;
        let is_latest = |hit: &&Hit| !later.iter().any(|later| later.card.order(&hit.card).is_eq());
        assert!(hits.iter().filter(is_latest).eq(&wanted), "{}", search.text());
        partial += usize::from(!wanted.is_empty() && !later.is_empty());
    }
    assert!(partial > 120, "{partial}");
    assert_eq!(library.warnings, 0);
}

#[test]
fn a_book_that_grows_between_searches_has_few_volumes() {
    let (mut rng, mut library) = (Rng::with_seed(2), Library::new(900));
    for _ in 0..60 {
        library.grow(&mut rng);
        library.assert_complete();
        assert!(library.shelf.series.values().all(|series| series.volumes.len() <= 5));
    }
    let files = library.files();
    library.restart();
    library.assert_complete();
    assert_eq!((library.files(), library.warnings), (files, 0));
}

#[test]
fn any_harm_to_the_index_loses_nothing() {
    let mut rng = Rng::with_seed(3);
    let mut library = Library::filled(&mut rng, 100);
    for round in 0..48 {
        library.assert_complete();
        let (files, folder) = (library.files(), library.shelf.folder.clone());
        let file = &files[rng.usize(..files.len())];
        let mut bytes = fs::read(file).unwrap();
        let at = rng.usize(..bytes.len());
        match round % 6 {
            0 => fs::remove_file(file).unwrap(),
            1 => fs::write(file, &bytes[..at]).unwrap(),
            2 => {
                // A file's times may be too coarse to show a change right after its writing.
                std::thread::sleep(Duration::from_millis(12));
                bytes[at] ^= 1;
                fs::write(file, bytes).unwrap()
            }
            3 => fs::remove_dir_all(file.parent().unwrap()).unwrap(),
            4 => fs::remove_dir_all(&folder).unwrap(),
            _ => fs::remove_dir_all(&folder).and_then(|()| fs::write(&folder, "no folder")).unwrap(),
        }
        if rng.bool() {
            library.restart();
        }
    }
    assert_eq!(library.warnings, 0);
}

#[test]
fn books_are_scanned_when_no_index_can_be_written() {
    let mut library = Library::filled(&mut Rng::with_seed(4), 100);
    library.shelf.folder = library.dir.path().join("missing/catalog");
    library.assert_complete();
    assert_eq!(library.warnings, 2);
}

#[test]
fn the_index_of_a_book_that_lost_its_end_is_not_used() {
    let mut rng = Rng::with_seed(5);
    let mut library = Library::filled(&mut rng, 100);
    library.assert_complete();
    library.books.iter().for_each(|book| fs::write(&book.path, "").unwrap());
    library.pages.clear();
    (0..20).for_each(|_| library.grow(&mut rng));
    library.restart();
    library.assert_complete();
}

#[test]
fn damage_to_a_book_is_told_and_costs_only_its_page() {
    let mut rng = Rng::with_seed(6);
    let mut library = Library::new(100);
    library.append_bytes(2, &[0xff; 9]);
    (0..12).for_each(|_| library.grow(&mut rng));
    library.assert_complete();
    let faults = library.search(&matches("*", usize::MAX)).faults;
    assert_eq!(Vec::from_iter(faults), [library.books[2].damage()]);
}

/// One node's share of a million kept names on three: `cargo test --release -p ride-index -F catalog -- --ignored
/// --nocapture`.
#[test]
#[ignore = "a benchmark"]
fn times_of_searches_among_many_names() {
    let mut library = Library::new(ROWS_PER_VOLUME);
    let mut numbers = Vec::from_iter((0..1_000_000).filter(|n| n % 3 > 0));
    Rng::with_seed(7).shuffle(&mut numbers);
    for numbers in numbers.chunks(1024) {
        let row = |&n: &i64| {
            let (segments, labels) =
                ([n / 1000, n % 1000].map(Value::Int), format!("frame step {}", n % 1000).into());
            Row { head: 0, segments: segments[..].into(), size: n as u64, version: 0, is_kept: true, labels }
        };
        let heads = vec![Head { family: "Tile".into(), maker: "main.ride:1".into() }];
        let page = Page { heads, rows: numbers.iter().map(row).collect(), ..Page::default() };
        library.append_bytes(0, &schema::encode(&page).unwrap());
    }
    let queries =
        ["*", "*", "Tile.3.*", "Tile.*.4", "Tile.7.7", "family:Tile", "frame", "label:77", "label:*"];
    let more = ["size:>1000", "size:[500000 TO 500100]", "\"step 77\"", "\"step 7\"*", "-frame", "99*"];
    for query in queries.into_iter().chain(more) {
        let began = Instant::now();
        let hits = library.search(&matches(query, 1001)).hits.len();
        println!("{query:24} {hits:5} hits {:10.2?}", began.elapsed());
    }
    let bytes = |path: &PathBuf| path.metadata().unwrap().len();
    println!(
        "book {} bytes, index {}",
        bytes(&library.books[0].path),
        library.files().iter().map(bytes).sum::<u64>()
    );
    assert_eq!(library.warnings, 0);
}
