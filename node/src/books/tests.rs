//! Books on a real disk, with no site behind them.

use std::time::Duration;

use ride_overlay::{Member, NodeId};
use ride_site::{Event, JobId, Miss};
use tempfile::TempDir;

use super::*;

const RECEIPTS: Book = Book::Receipts(JobId(3), 0);

struct Desk {
    books: Books,
    store: Arc<Store>,
    events: mpsc::Receiver<Event>,
    dir: PathBuf,
}

impl Desk {
    fn open(dir: &Path, inherit: &[PathBuf]) -> (Self, Disk) {
        let disk = load(dir, inherit).unwrap();
        let (store, _) = Store::open(dir, &Member::new(NodeId(1), "c", "host"), inherit).unwrap();
        let (sender, events) = mpsc::channel();
        let books =
            Books::start(dir, inherit, store.clone(), Arc::new(move |event| drop(sender.send(event))));
        (Self { books: books.unwrap(), store, events, dir: dir.into() }, disk)
    }

    fn next(&self) -> Event {
        self.events.recv_timeout(Duration::from_secs(120)).unwrap()
    }

    fn sync(&self, book: Book, blocks: &[Arc<Stored>]) -> Result<(), Miss> {
        self.books.sync(DiskId(1), book, blocks.into());
        let Event::Synced { id: DiskId(1), result } = self.next() else { panic!("no sync") };
        result
    }

    fn read(&self, books: &[Book], inherited: bool) -> Vec<(Book, Vec<u8>)> {
        self.books.read(DiskId(2), books, inherited);
        let Event::Read { id: DiskId(2), mut books } = self.next() else { panic!("no read") };
        books.sort();
        books
    }

    fn block(&self, byte: u8) -> Arc<Stored> {
        let (file, mut stream) = (self.dir.join("source"), Vec::new());
        fs::write(&file, [byte; 5000]).unwrap();
        crate::local::pack(&file, &mut stream).unwrap();
        self.store.ingest(&stream[..]).unwrap().stored().unwrap().clone()
    }

    fn path(&self, book: Book) -> PathBuf {
        self.books.shared.path(book)
    }
}

#[test]
fn orders_on_a_book_take_place_in_their_order_and_outlast_a_restart() {
    let dir = TempDir::new().unwrap();
    let (desk, _) = Desk::open(dir.path(), &[]);
    let all = [Book::Council, Book::Stock, RECEIPTS];
    for book in all {
        desk.books.append(book, b"lost".into());
        desk.books.remove(book);
        desk.books.append(book, b"old".into());
        desk.books.set_aside(book);
        desk.books.replace(book, b"a".into());
        desk.books.append(book, b"b".into());
        assert_eq!(desk.sync(book, &[]), Ok(()));
        desk.books.append(book, b"c".into());
        assert_eq!(fs::read(desk.path(book).with_extension("damaged-1")).unwrap(), b"old");
    }
    assert_eq!(desk.read(&[&all[..], &[Book::View]].concat(), false), all.map(|book| (book, b"abc".into())));
    assert_eq!((desk.read(&[], false), desk.sync(Book::View, &[])), (Vec::new(), Ok(())));
    desk.books.append(RECEIPTS, b"d".into());
    let unfinished = desk.path(Book::View).with_extension(UNFINISHED);
    drop(desk);

    fs::write(&unfinished, "torn").unwrap();
    let (_desk, disk) = Desk::open(dir.path(), &[]);
    assert_eq!(disk.books, [Book::Council, Book::Stock].map(|book| (book, b"abc".into())));
    assert_eq!(disk.receipts, [(RECEIPTS, 4)]);
    assert!(!unfinished.exists());
}

#[test]
fn more_books_than_stay_open_lose_nothing() {
    let dir = TempDir::new().unwrap();
    let (desk, _) = Desk::open(dir.path(), &[]);
    let books: Vec<_> = (0..100).map(|job| Book::Receipts(JobId(job), 0)).collect();
    for round in 1..=3 {
        books.iter().for_each(|&book| desk.books.append(book, vec![7]));
        assert_eq!(desk.read(&books, false), books.iter().map(|&b| (b, vec![7; round])).collect::<Vec<_>>());
    }
}

#[test]
fn a_failed_write_fails_the_books_syncs_until_it_is_replaced() {
    let dir = TempDir::new().unwrap();
    let (desk, _) = Desk::open(dir.path(), &[]);
    fs::create_dir(desk.path(Book::Stock)).unwrap();
    desk.books.append(Book::Stock, b"first".into());
    assert!(matches!(desk.sync(Book::Stock, &[]), Err(Miss::Local(cause)) if cause.contains("books/stock")));

    fs::remove_dir(desk.path(Book::Stock)).unwrap();
    desk.books.append(Book::Stock, b"after a gap".into());
    assert!(desk.sync(Book::Stock, &[]).is_err());
    assert_eq!((desk.read(&[Book::Stock], false), desk.sync(Book::View, &[])), (Vec::new(), Ok(())));

    desk.books.replace(Book::Stock, b"whole".into());
    assert_eq!(desk.sync(Book::Stock, &[]), Ok(()));
}

#[test]
fn the_council_does_not_wait_for_a_stalled_book() {
    let dir = TempDir::new().unwrap();
    let (desk, _) = Desk::open(dir.path(), &[]);
    // Opening a pipe stalls until its other end is opened.
    let stalled = [Book::Stock, RECEIPTS];
    for book in stalled {
        rustix::fs::mkfifoat(rustix::fs::CWD, desk.path(book), rustix::fs::Mode::RWXU).unwrap();
    }
    desk.books.read(DiskId(2), &stalled, false);
    desk.books.append(Book::Council, b"vote".into());
    assert_eq!(desk.sync(Book::Council, &[]), Ok(()));
    stalled.into_iter().for_each(|book| fs::write(desk.path(book), "").unwrap());
    assert!(matches!(desk.next(), Event::Read { books, .. } if books.len() == 2));
}

#[test]
fn a_sync_checks_the_blocks_of_an_earlier_start() {
    let dir = TempDir::new().unwrap();
    let (desk, _) = Desk::open(dir.path(), &[]);
    let blocks: Vec<_> = (0..40).map(|byte| desk.block(byte)).collect();
    assert_eq!(desk.sync(Book::Stock, &blocks[..2]), Ok(()));
    drop(desk);

    let torn =
        fs::read_dir(dir.path().join("blocks")).unwrap().map(|entry| entry.unwrap().path()).min().unwrap();
    fs::remove_file(&torn).unwrap();
    fs::write(&torn, [99; 5000]).unwrap();
    let (desk, _) = Desk::open(dir.path(), &[]);
    assert!(matches!(desk.sync(Book::Stock, &blocks), Err(Miss::Spoilt(id, _)) if id == blocks[0].id));
    assert_eq!(desk.sync(Book::Stock, &blocks[1..]), Ok(()));
}

#[test]
fn an_heir_gets_stock_blocks_and_receipts_and_bears_the_loss_of_their_folder() {
    let (old, new) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (earlier, _) = Desk::open(old.path(), &[]);
    let block = earlier.block(1);
    for (book, bytes) in [(Book::Stock, "stock"), (Book::Council, "votes"), (RECEIPTS, "theirs")] {
        earlier.books.append(book, bytes.into());
        earlier.sync(book, &[]).unwrap();
    }

    let (heir, disk) = Desk::open(new.path(), &[new.path().join("absent"), old.path().into()]);
    assert_eq!((disk.inherited, disk.books), (vec![b"stock".to_vec()], Vec::new()));
    heir.books.append(RECEIPTS, b"ours".into());
    let [ours, theirs] = ["ours", "theirs"].map(|bytes| (RECEIPTS, bytes.as_bytes().to_vec()));
    assert_eq!(heir.read(&[RECEIPTS], true), [ours.clone(), theirs]);
    assert_eq!(heir.read(&[RECEIPTS], false), std::slice::from_ref(&ours));

    drop((earlier, old));
    assert_eq!(heir.read(&[RECEIPTS], true), [ours]);
    assert_eq!(heir.sync(Book::Stock, &[block]), Ok(()));
}

#[test]
fn on_a_full_disk_the_ballast_makes_room_for_a_book_and_the_site_hears_of_the_room() {
    use std::process::Command;

    // Only a mount namespace of its own can have a small disk, so the test runs itself again in one.
    let Some(dir) = std::env::var_os("SMALL_DISK").map(PathBuf::from) else {
        if !Command::new("unshare").args(["-Urm", "true"]).status().is_ok_and(|status| status.success()) {
            return eprintln!("skipped: this user cannot make a namespace");
        }
        let (dir, mut again) = (TempDir::new().unwrap(), Command::new("unshare"));
        again.arg("-Urm").arg(std::env::current_exe().unwrap()).arg("on_a_full_disk_the_ballast");
        let output = again.env("SMALL_DISK", dir.path()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(said.contains("ok. 1 passed"), "{said}");
    };
    rustix::mount::mount("tmpfs", &dir, "tmpfs", rustix::mount::MountFlags::empty(), c"size=8m").unwrap();
    let (desk, _) = Desk::open(&dir, &[]);
    let (sender, rooms) = mpsc::channel();
    let logs = crate::local::Logs::open(&dir).unwrap();
    let _janitor =
        crate::janitor::Janitor::start(&dir, logs, Arc::new(move |room| drop(sender.send(room)))).unwrap();
    let await_room = |wanted: u64| {
        let mut rooms = std::iter::from_fn(|| rooms.recv_timeout(Duration::from_secs(120)).ok()).take(10);
        assert!(rooms.any(|event| matches!(event, Event::Room(room) if room == wanted)));
    };
    await_room(7 << 20);

    fs::write(dir.join("filler"), vec![0; 8 << 20]).unwrap_err();
    await_room(0);
    desk.books.append(Book::Council, vec![1; 100_000]);
    assert_eq!(desk.sync(Book::Council, &[]), Ok(()));
    desk.books.append(Book::Council, vec![1; 2 << 20]);
    assert!(matches!(desk.sync(Book::Council, &[]), Err(Miss::Local(cause)) if cause.contains("space")));

    desk.books.remove(Book::Council);
    desk.sync(Book::Council, &[]).unwrap();
    fs::remove_file(dir.join("filler")).unwrap();
    await_room(7 << 20);
    assert!(dir.join("ballast").exists());
}
