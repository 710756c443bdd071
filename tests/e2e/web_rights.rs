//! Every route of the API against every role.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::accounts::enrol;
use crate::support::{Desk, Node, until};
use crate::web::{Body, Dashboard, WEB, routes};

const PASSWORD: &str = "the owner's secret";

/// Each is also the file that has its token. `owner` has the jobs and the application, `rival` moderates another
/// organisation, and `keeper` operates the queues. The last three have what is no token that holds.
const ROLES: [&str; 13] = [
    "nobody",
    "n0/web-token",
    "owner",
    "colleague",
    "moderator",
    "developer",
    "keeper",
    "stranger",
    "rival",
    "administrator",
    "revoked",
    "volunteer",
    "n0/ticket",
];

/// A status for each role, where `.` is 200, and a digit is the last of 401, 403 or 404.
type Statuses = &'static str;
// nobody, viewer, owner, colleague, moderator, developer, keeper, stranger, rival, admin, …
const ANYBODY: Statuses = "   . . . . . . . . . . . . .";
const VIEWERS: Statuses = "   1 . . . . . . . . . 1 1 1";
const ACCOUNTS: Statuses = "  1 3 . . . . . . . . 1 1 1";
const SEERS: Statuses = "     1 . . . . 4 4 4 4 . 1 1 1";
const READERS: Statuses = "   1 3 . . . 4 4 4 4 . 1 1 1";
const MANAGERS: Statuses = "  1 3 . 3 . 4 4 4 4 . 1 1 1";
const MOVERS: Statuses = "    1 3 . 3 . 4 . 4 4 . 1 1 1";
const RUNNERS: Statuses = "   1 3 . . . . 4 4 4 . 1 1 1";
const MAKERS: Statuses = "    1 3 . 3 . . 4 4 4 . 1 1 1";
const UPLOADERS: Statuses = " 1 3 . 3 . . 3 3 3 . 1 1 1";
const PURGERS: Statuses = "   1 3 . 3 . 3 4 4 4 . 1 1 1";
const VERIFIERS: Statuses = " 1 3 3 3 . 3 4 4 4 . 1 1 1";
const REVOKERS: Statuses = "  1 3 . 4 . 4 4 4 4 . 1 1 1";
const GOVERNORS: Statuses = " 1 3 3 3 . 3 3 3 3 . 1 1 1";
const OPERATORS: Statuses = " 1 3 3 3 3 3 . 3 3 . 1 1 1";
const WATCHERS: Statuses = "  1 . 3 3 3 3 3 3 3 . 1 1 1";
const ADMINS: Statuses = "    1 3 3 3 3 3 3 3 3 . 1 1 1";

/// A route, what goes in place of its `{…}` and after its path, its body, and who may. `$new` is a word that no request
/// has had yet. The others with `$` are things that a request uses up.
fn table() -> Vec<(&'static str, &'static str, Body, Statuses)> {
    let (none, json) = (|| Body::None, Body::Json);
    let form = |fields: &[(&str, &str)], files: &[(&str, &str)]| Body::form(fields, files);
    vec![
        ("GET /api/here", "", none(), VIEWERS),
        ("GET /api/jobs", "", none(), VIEWERS),
        ("GET /api/jobs/{job}", "$ended", none(), SEERS),
        ("GET /api/jobs/{job}/graph", "$ended", none(), SEERS),
        ("GET /api/jobs/{job}/closures", "$ended", none(), SEERS),
        ("GET /api/jobs/{job}/logs", "$ended", none(), SEERS),
        ("GET /api/jobs/{job}/why", "$ended?name=A", none(), SEERS),
        ("GET /api/jobs/{job}/report", "$ended", none(), SEERS),
        ("GET /api/jobs/{job}/report.html", "$ended", none(), SEERS),
        ("GET /api/jobs/{job}/trace", "$ended", none(), SEERS),
        ("GET /api/find", "?q=*", none(), VIEWERS),
        ("GET /api/find", "?q=*&job=$ended", none(), SEERS),
        ("GET /api/nodes", "", none(), VIEWERS),
        ("GET /api/nodes/{node}", "$node", none(), VIEWERS),
        ("GET /api/history", "", none(), VIEWERS),
        ("GET /api/alerts", "", none(), WATCHERS),
        ("GET /api/network", "", none(), VIEWERS),
        ("GET /api/queue", "", none(), VIEWERS),
        ("GET /api/queues", "", none(), VIEWERS),
        ("GET /metrics", "", none(), VIEWERS),
        ("GET /api/session", "", none(), ANYBODY),
        ("POST /api/session", "", json(json!({ "user": "owner", "password": PASSWORD })), ANYBODY),
        ("GET /api/users", "", none(), ACCOUNTS),
        ("POST /api/users", "", json(json!({ "user": "$new", "organisation": "lab" })), GOVERNORS),
        ("POST /api/users", "", json(json!({ "user": "$new", "role": "administrator" })), ADMINS),
        ("PATCH /api/users/{user}", "spare", json(json!({ "role": "user" })), ADMINS),
        ("DELETE /api/users/{user}", "$account", none(), GOVERNORS),
        ("PUT /api/users/{user}/password", "spare", json(json!({ "new": PASSWORD })), GOVERNORS),
        ("GET /api/tokens", "", none(), ACCOUNTS),
        ("POST /api/tokens", "", json(json!({})), ACCOUNTS),
        ("POST /api/tokens", "", json(json!({ "user": "spare" })), GOVERNORS),
        ("DELETE /api/tokens/{id}", "$token", none(), REVOKERS),
        ("GET /api/applications", "", none(), ACCOUNTS),
        (
            "POST /api/applications",
            "",
            form(&[("name", "$new"), ("version", "1")], &[("a.ride", PROGRAM)]),
            ACCOUNTS,
        ),
        (
            "POST /api/applications",
            "",
            form(&[("name", "tool"), ("version", "$new")], &[("a.ride", PROGRAM)]),
            UPLOADERS,
        ),
        ("GET /api/applications/{application}", "tool", none(), RUNNERS),
        ("PATCH /api/applications/{application}", "tool", json(json!({ "description": "$new" })), MAKERS),
        ("PATCH /api/applications/{application}", "tool", json(json!({ "public": false })), MAKERS),
        (
            "PATCH /api/applications/{application}",
            "tool",
            json(json!({ "developers": ["developer"] })),
            MAKERS,
        ),
        ("PATCH /api/applications/{application}", "tool@1", json(json!({ "verified": true })), VERIFIERS),
        ("DELETE /api/applications/{application}", "tool@1", none(), MAKERS),
        ("POST /api/applications/{application}/restore", "tool@1", none(), MAKERS),
        ("POST /api/applications/{application}/purge", "tool@$version", none(), PURGERS),
        ("GET /api/applications/{application}/package", "tool", none(), RUNNERS),
        ("POST /api/applications/{application}/jobs", "tool", form(&[("queue", "still")], &[]), RUNNERS),
        ("POST /api/jobs/{job}/suspend", "$waiting", none(), MANAGERS),
        ("POST /api/jobs/{job}/resume", "$waiting", none(), MANAGERS),
        ("PATCH /api/jobs/{job}", "$waiting", json(json!({ "place": "last" })), MOVERS),
        ("PATCH /api/jobs/{job}", "$waiting", json(json!({ "priority": 3 })), MOVERS),
        ("PATCH /api/jobs/{job}", "$waiting", json(json!({ "queue": "still" })), MOVERS),
        ("POST /api/jobs/{job}/cancel", "$waiting", none(), MANAGERS),
        ("DELETE /api/jobs/{job}", "$job", none(), MANAGERS),
        ("GET /api/jobs/{job}/results", "$ended", none(), READERS),
        ("GET /api/jobs/{job}/result", "$ended?save=a", none(), READERS),
        ("GET /api/jobs/{job}/result", "$ended?name=A", none(), READERS),
        ("GET /api/jobs/{job}/results.zip", "$ended", none(), READERS),
        ("POST /api/passes", "", json(json!({ "path": "/api/here" })), ACCOUNTS),
        ("PUT /api/nodes/{node}/block", "$node?drain=true", none(), OPERATORS),
        ("DELETE /api/nodes/{node}/block", "$node", none(), OPERATORS),
        ("PUT /api/users/{user}/hold", "spare?queue=still", none(), OPERATORS),
        ("DELETE /api/users/{user}/hold", "spare?queue=still", none(), OPERATORS),
        ("GET /api/volunteers", "", none(), ADMINS),
        ("GET /api/invitations", "", none(), ADMINS),
        ("POST /api/invitations", "", json(json!({ "label": "$new" })), ADMINS),
        ("DELETE /api/invitations/{id}", "$invitation", none(), ADMINS),
        ("DELETE /api/session", "", none(), ACCOUNTS),
    ]
}

const PROGRAM: &str = "A : system.'calc 6 * 7' with keep; () = A : home.'save a';";

struct Department {
    desk: Desk,
    _node: Node,
    web: Dashboard,
    /// What the words with `$` stand for now.
    words: Vec<(&'static str, String)>,
    made: usize,
}

impl Department {
    fn new() -> Self {
        let desk = Desk::with(PROGRAM);
        let node = desk.found("n0", &format!("--slots 1 {WEB}"));
        let web = Dashboard::of(&node.process);
        desk.shell(&format!("echo \"{PASSWORD}\" | ride user add owner --org lab --dir n0")).exits(0);
        desk.shell("ride token new --user owner --dir n0 > owner; : > nobody").exits(0);
        for (name, options) in [
            ("colleague", "--org lab"),
            ("moderator", "--org lab --role moderator"),
            ("spare", "--org lab"),
            ("developer", "--org firm"),
            ("keeper", ""),
            ("stranger", "--org works"),
            ("rival", "--org works --role moderator"),
            ("administrator", "--role administrator"),
        ] {
            enrol(&desk, name, options);
        }
        let revoked = enrol(&desk, "revoked", "--role administrator");
        desk.ride(&format!("token revoke {revoked} --dir n0")).exits(0);
        desk.shell("ride invite --volunteer --dir n0 > volunteer").exits(0);
        let operate = "operate = { users = ['keeper'] }";
        desk.configure(
            &node,
            &format!("[queue.default]\n{operate}\n[queue.still]\n{operate}\nrunning_jobs = 0"),
        );
        desk.ride("app upload tool 1 main.ride --developers developer --ticket owner").exits(0);
        let run =
            |options| desk.ride(&format!("app run tool {options} --json --ticket owner")).exits(0).json();
        let words = vec![
            ("$ended", text(&run("")["job"])),
            ("$waiting", text(&run("--queue still --detach")["job"])),
            ("$node", text(&desk.members(&node)[0]["id"])),
        ];
        Self { desk, _node: node, web, words, made: 0 }
    }

    fn as_role(&self, role: &str) -> Dashboard {
        self.web.with_token(&self.desk.read(role))
    }

    /// Makes the things that `template` names, unless they are left from a request that was refused.
    fn fill(&mut self, template: &str) -> String {
        for word in ["$new", "$account", "$token", "$version", "$job", "$invitation"] {
            if template.contains(word) && self.words.iter().all(|(known, _)| *known != word) {
                self.made += 1;
                let thing = self.make(word, format!("new{}", self.made));
                self.words.push((word, thing));
            }
        }
        self.words.iter().fold(template.to_owned(), |filled, (word, thing)| filled.replace(word, thing))
    }

    fn make(&self, word: &str, new: String) -> String {
        let ride = |args: &str| self.desk.ride(&format!("{args} --json --dir n0")).exits(0).json();
        match word {
            "$account" => text(&ride(&format!("user add {new} --no-password --org lab"))["user"]),
            "$token" => text(&ride("token new --user owner")["id"]),
            "$job" => text(&self.desk.ride("submit main.ride --json --ticket owner").exits(0).json()["job"]),
            "$invitation" => text(&ride("invite --volunteer")["id"]),
            "$version" => {
                ride(&format!("app upload tool {new} main.ride"));
                ride(&format!("app delete tool@{new}"));
                new
            }
            _ => new,
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

#[test]
fn every_route_answers_each_role_as_it_should() {
    let tried = BTreeSet::from_iter(table().into_iter().map(|(route, ..)| route));
    assert_eq!(tried, BTreeSet::from_iter(routes()), "the table must have every route of the manual");
    let (mut department, mut faults) = (Department::new(), Vec::new());
    let lasting = department.words.len();
    for (route, filling, body, statuses) in table() {
        let (method, path) = route.split_once(' ').unwrap();
        let (part, query) = filling.split_at(filling.find('?').unwrap_or(filling.len()));
        let steps = path.split('/').map(|step| if step.starts_with('{') { part } else { step });
        let (path, (kind, body)) = (Vec::from_iter(steps).join("/") + query, body.encoded());
        assert_eq!(statuses.split_whitespace().count(), ROLES.len());
        for (role, status) in ROLES.into_iter().zip(statuses.split_whitespace()) {
            let (path, body) = (department.fill(&path), Body::Raw(kind, department.fill(&body)));
            let response = department.as_role(role).ask(method, &path, &body);
            if response.status != status.parse().map_or(200, |digit: u16| 400 + digit) {
                faults.push(format!("{method} {path} as {role}: {} {:.200}", response.status, response.body));
            }
            if response.status == 200 {
                department.words.truncate(lasting);
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(department.as_role("owner").get("/api/here").status, 401, "it has signed out");
}

/// One role asks right after the other, so an answer that was kept for one would show at the next.
#[test]
fn lists_have_only_what_their_caller_may_see() {
    let mut department = Department::new();
    let [ended, waiting] = ["$ended", "$waiting"].map(|word| department.fill(word));
    let seers = |path: &str, mark: &str| {
        let sees = |role: &&str| department.as_role(role).get(path).body.contains(mark);
        Vec::from_iter(ROLES.into_iter().filter(sees)).join(" ")
    };
    let own = "n0/web-token owner colleague moderator administrator";
    for (path, mark, roles) in [
        ("/api/jobs", &*format!("\"job\":\"{ended}\""), own),
        ("/api/find?q=*", "\"name\":\"A\"", own),
        ("/metrics", &format!("job_id=\"{ended}\""), own),
        (
            "/api/queue",
            &format!("\"job\":\"{waiting}\""),
            "n0/web-token owner colleague moderator keeper administrator",
        ),
        ("/api/queue", "\"may_control\":true", "owner moderator administrator"),
        ("/api/queues", "\"may_operate\":true", "keeper administrator"),
        ("/api/applications", "\"name\":\"tool\"", "owner colleague moderator developer administrator"),
        ("/api/users", "\"user\":\"owner\"", "owner colleague moderator administrator"),
        ("/api/tokens", "\"user\":\"owner\"", "owner moderator administrator"),
    ] {
        assert_eq!(seers(path, mark), roles, "{path}");
    }

    let stranger = department.as_role("stranger");
    department.desk.ride("app set tool --public --ticket owner").exits(0);
    until("a public application's jobs are listed", || {
        stranger.json("/api/jobs?match=TOOL@1+owner")["total"] == 2
    });
    assert_eq!(stranger.get(&format!("/api/jobs/{ended}/result?save=a")).body.trim(), "42");
    assert_eq!(stranger.ask("POST", &format!("/api/jobs/{waiting}/cancel"), &Body::None).status, 403);
    assert_eq!(stranger.json("/api/jobs?match=another")["total"], 0);
}
