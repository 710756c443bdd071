//! Uploads and downloads through the API.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use serde_json::json;

use crate::accounts::enrol;
use crate::support::{Desk, Node, lines, until};
use crate::web::{Body, Dashboard, WEB};

const START: &str = "/api/applications/tool/jobs";

/// A node, and the dashboard of an account that has uploaded this program as `tool`.
fn with_tool(desk: &Desk, program: &str) -> (Node, Dashboard) {
    let node = desk.found("n0", &format!("--slots 1 {WEB}"));
    enrol(desk, "owner", "--org lab");
    let web = Dashboard::of(&node.process).with_token(&desk.read("owner"));
    let form = Body::form(&[("name", "tool"), ("version", "1")], &[("folder/main.ride", program)]);
    web.ask("POST", "/api/applications", &form).json();
    (node, web)
}

/// Gives the job's path.
fn start(web: &Dashboard, fields: &[(&str, &str)], files: &[(&str, &str)]) -> String {
    format!(
        "/api/jobs/{}",
        web.ask("POST", START, &Body::form(fields, files)).json()["job"].as_str().unwrap()
    )
}

fn await_success(web: &Dashboard, job: &str) {
    until("the job has ended", || web.get(&format!("{job}/results")).status != 409);
    assert_eq!(web.json(job)["state"], "done", "{}", web.json(job));
}

fn upload_folders(desk: &Desk) -> Vec<PathBuf> {
    let node = desk.path("n0").metadata().unwrap();
    let prefix = format!("ride-upload-{}-{}-", node.dev(), node.ino());
    let all = std::env::temp_dir().read_dir().unwrap().flatten();
    all.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .map(|entry| entry.path())
        .collect()
}

#[test]
fn results_come_singly_and_in_an_archive_whatever_they_are_called() {
    let desk = Desk::new();
    let (_node, web) = with_tool(
        &desk,
        "param KEEP = 1;
         Text.f : home.'load texts/$f.txt';
         Back.f = Text.f : 'tac Text > Back';
         () = Back.f : home.'save out/$f.html';
         Tree : 'mkdir -p Tree/in; seq 3 > Tree/in/leaf; ln -s in/leaf Tree/way';
         () = Tree : home.'save ../../tree';
         Odd.'a/../b' : 'seq 2 > Odd' with keep = KEEP;
         () = Odd.'a/../b' : home.'save /odd';",
    );
    let long = lines(100_000);
    let job = start(&web, &[], &[("texts/é %22q%22.txt", &long), ("./texts/empty.txt", "")]);
    await_success(&web, &job);
    let listed = web.json(&format!("{job}/results?offset=3"));
    let save = json!({ "save": "out/é \"q\".html", "size": long.len(), "folder": false });
    assert_eq!(listed["results"], json!([save, { "name": "Odd.'a/../b'", "size": 4 }]));
    let one = web.get(&format!("{job}/result?save=out/%C3%A9+%22q%22.html"));
    assert!(one.body.lines().rev().eq(long.lines()));
    for header in ["content-type: application/octet-stream", "attachment; filename=\"___q_.html\"", "nosniff"]
    {
        assert!(one.head.contains(header), "{}", one.head);
    }
    assert_eq!(web.get(&format!("{job}/result?save=out/empty.html")).body, "");
    assert_eq!(web.get(&format!("{job}/result?name=Odd.'a/../b'")).body, lines(2));
    assert_eq!(web.get(&format!("{job}/result?save=../n0/ticket")).status, 404);
    let names = |path: &str| {
        desk.write("results.zip", web.get(&format!("{job}/{path}")).bytes);
        let script = "import zipfile; z = zipfile.ZipFile('results.zip'); assert not z.testzip(); print(*z.namelist())";
        desk.shell(&format!("python3 -c \"{script}\"")).exits(0).stdout
    };
    assert_eq!(names("result?save=../../tree"), "tree/ tree/in/ tree/in/leaf tree/way\n");
    let tree = "__/__/tree/ __/__/tree/in/ __/__/tree/in/leaf __/__/tree/way";
    assert_eq!(
        names("results.zip"),
        format!("{tree} odd out/empty.html out/é \"q\".html kept/Odd.a%2F..%2Fb\n")
    );

    let pass = web.ask("POST", "/api/passes", &Body::Json(json!({ "path": format!("{job}/result") })));
    let link = format!("{job}/result?save=/odd&pass={}", pass.json()["pass"].as_str().unwrap());
    assert_eq!([(); 2].map(|()| web.with_token("").get(&link).status), [200, 401]);

    // Saves count as collected only once their owner has taken them all.
    let job = start(&web, &[("set", "KEEP=0")], &[("texts/a.txt", "a\n")]);
    await_success(&web, &job);
    enrol(&desk, "moderator", "--org lab --role moderator");
    let moderator = web.with_token(&desk.read("moderator"));
    for (who, path, status) in
        [(&web, "result?save=/odd", 200), (&moderator, "results.zip", 200), (&web, "results.zip", 404)]
    {
        assert_eq!(who.get(&format!("{job}/{path}")).status, 200);
        desk.ride("clean --ticket owner").exits(0);
        assert_eq!(web.get(&job).status, status, "{path}");
    }
}

#[test]
fn a_bad_upload_is_refused_and_leaves_nothing() {
    let desk = Desk::new();
    let (_node, web) = with_tool(&desk, "param FILE = 'in'; A : home.'load $FILE'; () = A : home.'save a';");
    let (outside, ticket) = (desk.path("outside"), format!("FILE={}", desk.path("n0/ticket").display()));
    let endless = Body::Raw("multipart/form-data; boundary=b", "x".repeat(1 << 20));
    let upload = |file| Body::form(&[("name", "bad"), ("version", "1")], &[file]);
    for (path, body, cause) in [
        (START, Body::form(&[], &[("../outside", "")]), "a relative path without `..`"),
        (START, Body::form(&[], &[(outside.to_str().unwrap(), "")]), "a relative path without `..`"),
        (START, Body::form(&[], &[("in", ""), ("./in", "")]), "uploaded twice"),
        (START, Body::form(&[], &[("in", ""), ("in/a", "")]), "within another file"),
        (START, Body::form(&[], &[(&"a".repeat(300), "")]), "cannot be a file's name"),
        (START, Body::form(&[("set", &ticket)], &[]), "stays within the current folder"),
        (START, Body::form(&[("sets", "FILE=a")], &[]), "no field `sets`"),
        (START, Body::form(&[("webhook", "http://127.0.0.1:9/")], &[("in", "")]), "webhook"),
        (START, Body::None, "main.ride:1"),
        (START, endless, "malformed or cut short"),
        ("/api/applications", upload(("main.ride", "A : ;")), "main.ride:1"),
        ("/api/applications", upload(("a.zip", "text")), "no zip, tar or tar.gz"),
    ] {
        let response = web.ask("POST", path, &body);
        assert!(response.status == 400 && response.body.contains(cause), "{cause}: {response:?}");
    }
    assert!(!outside.exists());
    assert_eq!(web.json("/api/jobs")["total"], 0);
    until("the folders are gone", || upload_folders(&desk).is_empty());
}

#[test]
fn a_job_loads_its_files_late_and_after_its_user_has_signed_out() {
    let desk = Desk::new();
    let (node, web) = with_tool(
        &desk,
        "Pick.i : system.'calc i' for i in 0..2; Text.i = Pick.i : home.'load in/$i'; All = Text.* : system.cat with keep;",
    );
    desk.configure(&node, "[queue.default]\nrunning_jobs = 0");
    let job = start(&web, &[], &[("in/0", "zero\n"), ("in/1", "one\n")]);
    web.ask("DELETE", "/api/session", &Body::None).json();
    desk.configure(&node, "");
    let web = web.with_token(&desk.ride("token new --user owner --dir n0").exits(0).stdout);
    await_success(&web, &job);
    assert_eq!(web.get(&format!("{job}/result?name=All")).body, "zero\none\n");
    until("the folder is gone", || upload_folders(&desk).is_empty());
}

#[test]
fn unfinished_uploads_are_few_and_private_and_end_with_their_connection_or_their_node() {
    let desk = Desk::new();
    let (mut node, web) = with_tool(&desk, "A : system.'calc 1';");
    until("the first folder is gone", || upload_folders(&desk).is_empty());
    let begin = |_| {
        let mut stream = TcpStream::connect(&web.address).unwrap();
        let head = format!("POST {START} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {}\r\n", web.token);
        write!(stream, "{head}Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 99\r\n\r\n")
            .unwrap();
        stream
    };
    let mut streams = Vec::from_iter((0..16).map(begin));
    until("each has a folder", || upload_folders(&desk).len() == 16);
    assert_eq!(upload_folders(&desk)[0].metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(web.ask("POST", START, &Body::None).status, 429);
    streams.truncate(8);
    until("those that are cut off have gone", || upload_folders(&desk).len() == 8);
    node.process.kill();
    until("the others have gone", || upload_folders(&desk).is_empty());
}
