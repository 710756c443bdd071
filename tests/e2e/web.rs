//! `--web`, as programs use it. `tests/browser` has what people see of it.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Desk, Node, Process, skip, until};

pub const WEB: &str = "--web 127.0.0.1:0";

pub struct Dashboard {
    pub address: String,
    pub token: String,
}

pub struct Response {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
    pub bytes: Vec<u8>,
}

pub enum Body {
    None,
    Json(Value),
    /// Its type and its text.
    Raw(&'static str, String),
}

/// Each method and path that the manual has.
pub fn routes() -> impl Iterator<Item = &'static str> {
    let headings = include_str!("../../docs/api.md").lines().filter(|line| line.starts_with("### `"));
    headings.flat_map(|heading| heading.split('`').skip(1).step_by(2))
}

impl Body {
    /// Each file is a path and a text.
    pub fn form(fields: &[(&str, &str)], files: &[(&str, &str)]) -> Self {
        let part = |name: String, text: &str| {
            format!("--=b\r\nContent-Disposition: form-data; {name}\r\n\r\n{text}\r\n")
        };
        let fields = fields.iter().map(|(name, text)| part(format!("name=\"{name}\""), text));
        let files =
            files.iter().map(|(path, text)| part(format!("name=\"file\"; filename=\"{path}\""), text));
        Self::Raw(
            "multipart/form-data; boundary=\"=b\"",
            String::from_iter(fields.chain(files)) + "--=b--\r\n",
        )
    }

    pub fn encoded(&self) -> (&'static str, String) {
        match self {
            Self::None => ("", String::new()),
            Self::Json(value) => ("application/json", value.to_string()),
            Self::Raw(kind, text) => (*kind, text.clone()),
        }
    }
}

impl Response {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }
}

impl std::fmt::Debug for Response {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\n{}", self.head, self.body)
    }
}

impl Dashboard {
    /// From the link that a program prints.
    pub fn of(process: &Process) -> Self {
        let link = || {
            let printed = process.stdout() + &process.stderr();
            let (address, rest) = printed.split_once("http://")?.1.split_once("/?token=")?;
            Some(Self { address: address.to_owned(), token: rest.split_once('\n')?.0.to_owned() })
        };
        until("the link is printed", || link().is_some());
        link().unwrap()
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { address: self.address.clone(), token: token.trim().to_owned() }
    }

    pub fn ask(&self, method: &str, path: &str, body: &Body) -> Response {
        let (kind, text) = body.encoded();
        let kind = if kind.is_empty() { String::new() } else { format!("\r\nContent-Type: {kind}") };
        self.exchange(method, path, &format!("Authorization: Bearer {}{kind}", self.token), &text)
    }

    pub fn get(&self, path: &str) -> Response {
        self.ask("GET", path, &Body::None)
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        self.get(path).json()
    }

    fn send(&self, method: &str, path: &str, header: &str) -> Response {
        self.exchange(method, path, header, "")
    }

    fn exchange(&self, method: &str, path: &str, header: &str, body: &str) -> Response {
        let (mut stream, mut bytes) = (TcpStream::connect(&self.address).unwrap(), Vec::new());
        let head =
            format!("{method} {path} HTTP/1.0\r\nHost: {}\r\nContent-Length: {}", self.address, body.len());
        stream.write_all(format!("{head}\r\n{header}\r\n\r\n{body}").as_bytes()).unwrap();
        stream.read_to_end(&mut bytes).unwrap();
        let end = bytes.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4;
        let head = String::from_utf8(bytes.drain(..end).collect()).unwrap().to_lowercase();
        Response {
            status: head[9..12].parse().unwrap(),
            head,
            body: String::from_utf8_lossy(&bytes).into(),
            bytes,
        }
    }
}

/// Three nodes, of which the last serves the dashboard.
fn network(desk: &Desk) -> (Vec<Node>, Dashboard) {
    let mut nodes = desk.network(2, "--slots 2");
    nodes.push(desk.join("n2", &nodes[0], &format!("--slots 2 {WEB}")));
    let web = Dashboard::of(&nodes[2].process);
    until("all vote", || {
        desk.members(&nodes[2]).iter().filter(|member| member["voter"] == true).count() == 3
    });
    (nodes, web)
}

#[test]
fn every_request_needs_the_token_which_outlasts_a_restart() {
    let desk = Desk::new();
    let mut nodes = [desk.found("n0", WEB)];
    let web = Dashboard::of(&nodes[0].process);
    let (token, short) = (&web.token, &web.token[1..]);
    let paths = routes().map(|route| route.split_once(' ').unwrap().1.replace(['{', '}'], ""));
    for path in paths.chain(["/", "/assets/main.js", "/nothing"].map(String::from)) {
        let wrong = [
            web.send("GET", &path, "Accept: */*"),
            web.send("POST", &path, "Accept: */*"),
            web.send("GET", &format!("{path}?token="), "Authorization: Bearer "),
            web.send("GET", &format!("{path}?token={short}"), &format!("Cookie: ride-pages-1={token}")),
        ];
        for response in wrong {
            assert!(
                response.status == 401 && response.body.contains("needs its token"),
                "{path}: {response:?}"
            );
            assert!(!response.head.contains("set-cookie"));
        }
    }
    let page = web.send("GET", &format!("/?token={token}"), "Origin: http://elsewhere.invalid");
    for header in ["; httponly; samesite=strict; path=/", "default-src 'none'", "nosniff"] {
        assert!(page.status == 200 && page.head.contains(header), "{page:?}");
    }
    assert!(!page.head.contains("access-control"));
    let cookie = page.head.split_once("set-cookie: ").unwrap().1.split_once(';').unwrap().0;
    let (name, value) = cookie.split_once('=').unwrap();
    assert_eq!(name, format!("ride-pages-{}", web.address.rsplit(':').next().unwrap()));
    assert!(!token.contains(value));
    for (path, status) in [
        ("/", 200),
        ("/assets/main.js", 200),
        ("/api/jobs", 401),
        ("/metrics", 401),
        (&*format!("/api/jobs?token={value}"), 401),
        (&*format!("/api/jobs?token={token}"), 200),
    ] {
        assert_eq!(web.send("GET", path, &format!("Cookie: other=é; {cookie}")).status, status, "{path}");
    }

    assert!(!desk.read("n0/ticket").contains(token));
    assert_eq!(desk.path("n0/web-token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    nodes[0].process.kill();
    desk.restart(&mut nodes);
    assert_eq!(&Dashboard::of(&nodes[0].process).token, token);

    nodes[0].process.kill();
    desk.write("n0/web-token", "short\n");
    desk.relaunch(&mut nodes[0], "");
    let [node] = nodes;
    node.process.end().exits(2).says("remove it to get a new token");
}

#[test]
fn an_address_that_cannot_be_used_is_refused_before_anything_starts() {
    let desk = Desk::with("A : 'touch $HERE/ran A';");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    for command in ["ride run main.ride", "ride-node join --dir n0 --listen 127.0.0.1:0"] {
        desk.shell(&format!("{command} --web {address}"))
            .exits(2)
            .says(&format!("cannot listen on {address}"));
        desk.shell(&format!("{command} --web 127.0.0.1:http")).exits(2).says("`http` is not a port");
    }
    assert_eq!(desk.list(""), ["main.ride"]);
}

#[test]
fn silent_connections_lock_nobody_out_and_close_none_with_the_token() {
    let desk = Desk::new();
    let node = desk.found("n0", WEB);
    let web = Dashboard::of(&node.process);
    let request = format!("GET /api/here?token={} HTTP/1.1\r\nHost: {}\r\n", web.token, web.address);
    let (mut early, mut answers) = (TcpStream::connect(&web.address).unwrap(), String::new());
    write!(early, "{request}\r\n").unwrap();
    early.read_exact(&mut [0]).unwrap();
    let silent = Vec::from_iter((0..200).map(|_| TcpStream::connect(&web.address).unwrap()));
    assert_eq!(web.json("/api/here")["members"], 1);
    silent[0].set_nonblocking(true).unwrap();
    assert_eq!((&silent[0]).read(&mut [0]).unwrap(), 0, "the oldest has been closed");
    write!(early, "{request}Connection: close\r\n\r\n").unwrap();
    early.read_to_string(&mut answers).unwrap();
    assert_eq!(answers.matches("200 OK").count(), 2, "{answers}");
}

#[test]
fn the_api_tells_what_the_commands_do() {
    let desk = Desk::with(
        "Part.i : 'meet 3; printf \"\\033[31mpart\\033[0m $i\\n\"; [ $i != 4 ]; echo > Part' for i in 0..6 with label = 'tile';
         All = Part.* : system.cat;",
    );
    let (_nodes, web) = network(&desk);
    desk.ride("submit main.ride --dir n0").exits(1);
    let command = |args: &str| desk.ride(&format!("{args} --json --dir n0")).json();
    assert_eq!(web.json("/api/jobs/1"), command("status 1"));
    assert_eq!(web.json("/api/jobs"), json!({ "jobs": command("jobs"), "total": 1 }));
    assert_eq!(web.json("/api/jobs?state=running,done")["total"], 0);
    assert_eq!(web.json("/api/jobs/1/why?name=All"), command("why 1 All"));
    assert_eq!(web.json("/api/find?q=tile")["hits"], command("find tile"));
    let page = web.json("/api/find?q=tile&offset=1&limit=1");
    assert_eq!((&page["hits"], &page["more"]), (&json!([command("find tile")[1]]), &json!(true)));
    assert_eq!(web.json("/api/jobs/1/report")["closures"], command("report 1")["closures"]);
    assert_eq!(web.json("/api/jobs/1/closures?state=failed")["closures"][0]["name"], "Part.4");
    assert_eq!(web.json("/api/jobs/1/graph")["edges"][0]["from"], json!({ "rule": 0 }));
    assert_eq!(web.json("/api/jobs/1/logs?name=Part.4")["logs"][0]["text"], "part 4\n");
    let page = web.json("/api/jobs/1/logs?offset=4&bytes=2");
    assert_eq!((page["logs"].as_array().unwrap().len(), &page["logs"][0]["omitted"]), (2, &json!(14)));
    assert_eq!(web.json("/api/nodes")["total"], 3);
    assert!(web.get("/api/jobs/1/report.html").head.contains("content-disposition: attachment"));

    for (path, status, cause) in [
        ("/api/jobs/2/logs", 404, "there is no job 2"),
        ("/api/jobs/2/graph", 404, "there is no job 2"),
        ("/api/jobs/x", 400, "a job's id is a number"),
        ("/api/jobs?limit=1001", 400, "from 0 to 1000"),
        ("/api/jobs?state=gone", 400, "expected one of `running`"),
        ("/api/jobs/1/why", 400, "needs `name`"),
        ("/api/jobs/1/why?name=.", 400, "not a block's name"),
        ("/api/find?q=(a", 400, "never closed"),
        ("/api/nodes/1", 404, "no node 000000000001"),
        ("/api/history?last=-1", 400, "bad `last`"),
    ] {
        let response = web.get(path);
        assert!(response.status == status && response.body.contains(cause), "{path}: {response:?}");
    }
}

#[test]
fn pages_of_many_logs_have_each_once_and_whole() {
    let desk = Desk::with("Part.i : 'seq 1000; echo > Part' for i in 0..60;");
    let (_nodes, web) = network(&desk);
    desk.ride("submit main.ride --dir n0").exits(0);
    let (whole, mut names) = (desk.shell("seq 1000").stdout, BTreeSet::new());
    for (offset, more) in [(0, true), (25, true), (50, false)] {
        let page = web.json(&format!("/api/jobs/1/logs?offset={offset}&limit=25"));
        assert_eq!(page["more"], more);
        for log in page["logs"].as_array().unwrap() {
            assert_eq!(log["text"], whole);
            assert!(names.insert(log["closure"].to_string()));
        }
    }
    assert_eq!(names.len(), 60);
}

#[test]
fn records_that_are_kept_hide_neither_a_jobs_end_nor_another_job() {
    let desk = Desk::with("Part.i : 'meet 3; await end; echo > Part' for i in 0..6;");
    let (nodes, web) = network(&desk);
    desk.detach("main.ride", &nodes[0]);
    until("all run", || web.json("/api/jobs/1/closures?state=running")["total"] == 6);
    desk.write("end", "");
    until("the job has ended", || web.json("/api/jobs/1")["state"] == "done");
    assert_eq!(web.json("/api/jobs/1/closures?state=done")["total"], 6);
    desk.write("second.ride", "Other : 'echo > Other';");
    desk.ride("submit second.ride --dir n0").exits(0);
    assert_eq!(web.json("/api/jobs/2/closures")["closures"][0]["name"], "Other");
}

#[test]
fn the_network_shows_its_claims_and_then_its_lost_majority() {
    let desk = Desk::with(
        "Seed.i : system.'calc i' for i in 0..6;
         Half.(i/2) = Seed.i : system.link;
         Slow : 'await end; echo > Slow';",
    );
    let (nodes, web) = network(&desk);
    desk.detach("main.ride", &nodes[0]);
    let claims = json!([{ "job": "1", "admitted": 3, "green": 3, "red": 3, "pending": 0 }]);
    until("all claims are answered", || web.json("/api/network")["jobs"] == claims);
    assert_eq!(web.json("/api/network")["troubles"], json!([]));

    nodes[..2].iter().for_each(|node| node.process.signal(Signal::STOP));
    until("the majority is gone", || web.json("/api/here")["stall"].is_string());
    let seen = web.json("/api/network");
    let states = Vec::from_iter(seen["troubles"].as_array().unwrap().iter().map(|link| &link["state"]));
    assert_eq!((&seen["whole"], states), (&json!(false), vec![&json!("silent"); 2]));
    assert_eq!([web.get("/api/jobs").status, web.get("/api/nodes").status], [503; 2]);
    assert!(web.get("/metrics").body.contains("\nride_majority 0\n"));
}

#[test]
fn promtool_accepts_the_metrics_whatever_things_are_called() {
    let desk = Desk::with(r#"Odd.'a"b\c {é}' : 'await end; echo > Odd'; Odd.2 : 'await end; echo > Odd';"#);
    if desk.shell("command -v promtool").code != Some(0) {
        return skip("promtool is not installed");
    }
    let (mut nodes, web) = network(&desk);
    nodes.push(desk.join("n3", &nodes[0], r#"--cluster q"\{é}"#));
    desk.write("settings.toml", "[plugin.odd-1]\ncommand = 'echo camelCase.ms-total 7; await end'");
    desk.ride("config set settings.toml --dir n0").exits(0);
    desk.detach("main.ride", &nodes[0]);
    let series =
        |start: &str| web.get("/metrics").body.lines().filter(|line| line.starts_with(start)).count();
    until("every node has measured", || {
        series("ride_node_cpu_busy_ratio{") == 4 && series("ride_plugin_value{") == 4
    });
    until("both rules run", || series("ride_rule_closures{") == 2);
    let text = web.get("/metrics").body;
    for part in ["\nride_members 4\n", "\nride_scrape_complete 1\n", r#"rule="Odd.'a\"b\\c {é}'""#] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    desk.write("metrics", text);
    let checked = desk.shell("promtool check metrics < metrics").exits(0);
    assert_eq!(checked.stdout + &checked.stderr, "");
}

#[test]
fn a_run_serves_its_dashboard_and_ends_with_its_job() {
    for (args, members) in [("run --web main.ride", 1), ("run main.ride --nodes 2 --web 0", 2)] {
        let desk = Desk::with("A : 'await end; exit 1';");
        let run = desk.start(args);
        let web = Dashboard::of(&run);
        assert!(web.address.starts_with("127.0.0.1:"));
        until("the closure runs", || web.json("/api/jobs")["jobs"][0]["closures"]["running"] == 1);
        assert_eq!(web.json("/api/here")["members"], members);
        desk.write("end", "");
        run.end().exits(1);
    }
}

#[test]
fn a_run_that_lingers_keeps_its_jobs_exit_status() {
    let desk = Desk::with("A : 'echo hello; exit 1';");
    let run = desk.start("run main.ride --web --linger 1h");
    let web = Dashboard::of(&run);
    until("the job has ended", || run.stderr().contains("stays up for 1h"));
    assert_eq!(web.json("/api/jobs/1/logs")["logs"][0]["text"], "hello\n");
    run.press_ctrl_c();
    run.end().exits(1);
    desk.ride("run main.ride --web --linger 18446744073709551615s1000ms").exits(2).says("must be a time");
}

#[test]
fn under_slurm_a_run_prints_only_where_its_token_is() {
    let desk = Desk::with("A : 'echo > A';");
    let ended = desk.shell("SLURM_JOB_ID=7 ride run main.ride --web").exits(0).says("its token is in");
    assert!(!(ended.stdout + &ended.stderr).contains("token="));
}

#[test]
fn on_a_terminal_a_run_stays_only_if_it_was_typed_there() {
    let desk = Desk::with("A : 'echo > A';");
    let on_a_terminal = |flags: &str, command: &str| {
        let script = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
        Process::spawn(desk.command("python3").args(["-uc", script, "bash", "--norc", flags, command]))
    };
    for (flags, command) in [
        ("-c", "ride run main.ride --web; exit $?"),
        ("-c", "exec ride run main.ride --web"),
        ("-ic", "ride run main.ride --web --json; exit $?"),
        ("-ic", "ride run main.ride --web < /dev/null; exit $?"),
    ] {
        on_a_terminal(flags, command).end().exits(0).prints("The dashboard is at");
    }
    let typed = on_a_terminal("-ic", "sh -c 'echo $$ > pid; exec ride run main.ride --web'; exit $?");
    until("it stays", || typed.stdout().contains("stays up until Ctrl-C"));
    desk.shell("kill $(cat pid)").exits(0);
    typed.end().exits(0);
}
