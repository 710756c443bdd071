//! Applications through the terminal.

use rustix::process::Signal;

use crate::accounts::enrol;
use crate::support::{Desk, Process, lines, until};

const COUNTER: &str = "
    use 'count.sh';
    param UNIT = 'lines';
    Text.f : home.'load texts/$f.txt';
    Count.f = Text.f : 'echo $(./count.sh < Text) $UNIT > Count';
    () = Count.f : home.'save counts/$f';";

impl Desk {
    /// Its script is too large to travel in a message, also when it is packed.
    fn write_counter(&self, option: &str) {
        self.write("counter/main.ride", COUNTER);
        self.write("counter/count.sh", format!("#!/bin/sh\nexec wc {option}\n{}", lines(20_000)));
        self.write("counter/texts/sample.txt", "one two three\n");
    }
}

#[test]
fn an_application_runs_on_the_users_files_or_its_own_and_outlives_its_nodes() {
    let desk = Desk::new();
    let mut nodes = desk.network(3, "--slots 1");
    desk.write_counter("-l");
    desk.ride("app upload counter 1 counter --description Counts --dir n0").exits(0);
    desk.write_counter("-w");
    desk.ride("app upload counter 1 counter --dir n1").exits(2).says("has a version 1 with other files");
    desk.shell("tar czf counter.tgz counter && rm -r counter").exits(0);
    (0..2).for_each(|_| _ = desk.ride("app upload counter 2 counter.tgz --dir n1").exits(0));

    nodes.iter_mut().for_each(|node| node.process.kill());
    desk.restart(&mut nodes);
    nodes[0].process.stop(Signal::TERM);
    desk.ride("clean --all --dir n2").exits(0);
    desk.ride("app run counter --set UNIT=words --dir n2").exits(0);
    assert_eq!(desk.read("counts/sample"), "3 words\n");
    desk.write("texts/own.txt", lines(5));
    desk.ride("app run counter@1 --dir n2").exits(0);
    assert_eq!(desk.read("counts/own"), "5 lines\n");
    desk.ride("app run counter --set UNITS=1 --dir n2").exits(2).says("names no param");

    let shown = desk.ride("app verify counter --json --dir n2").exits(0).json();
    assert_eq!(
        (&shown["latest"], &shown["verified"], &shown["description"]),
        (&"2".into(), &true.into(), &"Counts".into())
    );
    assert_eq!(shown["versions"][0]["params"][0]["default"], "lines");
    assert_eq!(shown["versions"][0]["inputs"][0], "texts/${f}.txt");
    desk.ride("app download counter copy.tgz --dir n2").exits(0);
    desk.shell("cmp copy.tgz counter.tgz").exits(0);
}

#[test]
fn what_is_deleted_comes_back_until_it_is_purged() {
    let desk = Desk::new();
    let _node = desk.found("n0", "");
    desk.write_counter("-l");
    desk.ride("app upload counter 1 counter/main.ride --dir n0").exits(0);
    desk.ride("app purge counter --dir n0").exits(2).says("only what is deleted");
    desk.ride("app delete counter --dir n0").exits(0);
    assert_eq!(desk.ride("app list --json --dir n0").exits(0).stdout, "[]\n");
    desk.ride("app list --deleted --dir n0").exits(0).prints("counter");
    desk.ride("app run counter --dir n0").exits(2).says("ride app restore counter");
    desk.ride("app restore counter --dir n0").exits(0);
    // A program's file brings its code, and no data.
    desk.ride("app run counter --dir n0").exits(2).says("no file or folder matches `texts/${f}.txt`");
    assert_eq!(desk.list("n0/blocks").len(), 1);
    desk.shell("ride app delete counter --dir n0 && ride app purge counter --dir n0").exits(0);
    until("the package is freed", || desk.list("n0/blocks").is_empty());
}

#[test]
fn a_node_fetches_an_applications_code_only_for_its_first_job() {
    let desk = Desk::new();
    let founder = desk.found("n0", "--slots 0");
    let mut command = desk.command(env!("CARGO_BIN_EXE_ride-node"));
    command.args("join n0/ticket --dir n1 --listen 127.0.0.1:0 --cluster far".split(' '));
    let worker = Process::spawn(command.env("RUST_LOG", "ride_node::calls=debug"));
    desk.await_members(&founder, 2);
    desk.write_counter("-l");
    desk.ride("app upload counter 1 counter --dir n0").exits(0);
    for _ in 0..3 {
        let job = desk.ride("app run counter --json --dir n0").exits(0).json();
        desk.await_file(&format!("n1/books/record-{}", job["job"].as_str().unwrap()));
    }
    let count = |text| worker.stderr().matches(text).count();
    until("both are logged", || count("from the cache of code") == 2);
    assert_eq!(count("fetched"), 1);
    until("one copy is left", || desk.list("n1/blocks").len() == 1);
}

#[test]
fn an_application_reaches_only_what_its_user_offers() {
    let desk = Desk::new();
    let _node = desk.found("n0", "");
    desk.write(".netrc", "secret");
    desk.write("../outside", "outside");
    let upload = |text: &str| {
        desk.write("app/main.ride", text);
        desk.ride(&format!("app upload reader {} app --dir n0", &blake3::hash(text.as_bytes()).to_hex()[..8]))
    };
    upload("use '../../outside'; A : 'cat outside > A';").exits(2).says("lies in its package");
    upload("A : home.'load /etc/passwd';").exits(2).says("stays within the current folder");

    upload("param IN = 'in'; A : home.'load $IN'; () = A : home.'save out';").exits(0);
    desk.ride("app run reader --set IN=../outside --dir n0").exits(0);
    assert_eq!(desk.read("out"), "outside");
    for path in ["n0/ticket", "n0/books", "n0"] {
        upload(&format!("A : home.'link {path}'; () = A : home.'save out';")).exits(0);
        desk.ride("app run reader --dir n0").exits(2).says("gets no ticket");
    }
    upload("N.'.netrc' : system.'calc 1'; A.f = N.f : home.'load $f'; () = A.f : home.'save out';").exits(0);
    desk.ride("app run reader --dir n0").exits(1).says("away from hidden files");
    upload("A : system.'calc 1'; () = A : home.'save ../outside'; () = A : home.'save .netrc';").exits(0);
    desk.ride("app run reader --dir n0").exits(1).says("2 saves could not be written");
    let job = desk.ride("app run reader --detach --dir n0").exits(0).stdout;
    desk.ride(&format!("wait {job} --dir n0")).exits(1);
    assert_eq!(
        [desk.read("out"), desk.read("../outside"), desk.read(".netrc")],
        ["outside", "outside", "secret"]
    );

    upload("A : 'mkdir A'; () = A : home.'save project';").exits(0);
    desk.write("project/.git/HEAD", "main");
    desk.ride("app run reader --dir n0").exits(1).says("has hidden files");
    assert_eq!(desk.read("project/.git/HEAD"), "main");

    desk.shell("echo export RIDE_TICKET=$(cat n0/ticket) > app/notes && tar czf app.tgz app").exits(0);
    for package in ["app", "app.tgz"] {
        desk.ride(&format!("app upload reader last {package} --dir n0")).exits(2).says("notes has a ticket");
    }
}

#[test]
fn accounts_share_an_application_and_see_its_jobs_while_it_is_public() {
    let desk = Desk::new();
    let _node = desk.found("n0", "--slots 1");
    let roles =
        [("author", "lab"), ("helper", "firm"), ("head", "lab --role moderator"), ("visitor", "other")];
    roles.iter().for_each(|(name, options)| _ = enrol(&desk, name, &format!("--org {options}")));
    desk.write_counter("-l");
    desk.ride("app upload counter 1 counter --ticket author").exits(0);
    desk.ride("app run counter --ticket helper").exits(2).says("there is no application");
    desk.ride("app upload counter 2 counter --ticket helper").exits(2).says("is taken");
    desk.ride("app set counter --developers helper,nobody --ticket author")
        .exits(2)
        .says("no account `nobody`");
    desk.ride("app set counter --developers helper --ticket author").exits(0);
    desk.ride("app upload counter 2 counter --ticket helper").exits(0);
    desk.ride("app verify counter --ticket author").exits(2).says("moderator");
    desk.ride("app verify counter --ticket head").exits(0);

    let job = desk.ride("app run counter --detach --ticket author").exits(0).stdout;
    desk.ride(&format!("status {job} --ticket visitor")).exits(2).says("no job");
    desk.ride("app set counter --public --ticket helper").exits(0);
    desk.ride("app delete counter --ticket visitor").exits(2).says("may change");
    desk.ride(&format!("wait {job} --ticket visitor")).exits(0);
    assert_eq!(desk.read("counts/sample"), "1 lines\n");
    desk.write("counts/sample", "mine");
    desk.ride(&format!("wait {job} --dir n0")).exits(1).says("replaces none of your files");
    assert_eq!(desk.read("counts/sample"), "mine");
    desk.ride("app run counter --ticket visitor").exits(0);
    desk.ride("app run counter --webhook http://127.0.0.1:1/ --ticket visitor").exits(2).says("may not call");

    // The operator's run of it gets no more than its author's would.
    desk.write("spy/main.ride", format!("A : '[ ! -r {} ]; touch A';", desk.path("n0/ticket").display()));
    desk.ride("app upload spy 1 spy --ticket author").exits(0);
    desk.ride("app run spy --dir n0").exits(0);
    desk.ride("app upload spy 2 spy --dir n0").exits(0);
    desk.ride("app run spy --dir n0").exits(1);
}
