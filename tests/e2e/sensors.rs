//! Sensors on real nodes: `top`, histories that outlive their nodes, plug-ins and the warning of paging.

use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Desk, Node, is_locked, skip, until};

impl Desk {
    pub fn configure(&self, node: &Node, settings: &str) {
        self.write("settings.toml", settings);
        self.ride(&format!("config set settings.toml --dir {}", node.dir)).exits(0);
    }

    /// In the order of their joining.
    pub fn ids(&self, node: &Node) -> Vec<String> {
        self.members(node).iter().map(|member| member["id"].as_str().unwrap().to_owned()).collect()
    }

    fn top(&self, node: &Node) -> Value {
        self.ride(&format!("top --json --dir {}", node.dir)).exits(0).json()
    }

    /// What `asked` knows of a node.
    fn top_of(&self, asked: &Node, id: &str) -> Value {
        let top = self.top(asked);
        top["nodes"].as_array().unwrap().iter().find(|node| node["id"] == id).cloned().unwrap_or_default()
    }

    /// The number of each sample of one boot that `asked` has of a node.
    fn numbers(&self, asked: &Node, id: &str, boot: u64) -> Vec<u64> {
        let history =
            self.ride(&format!("sensors {id} --json --last 1h --dir {}", asked.dir)).exits(0).json();
        let samples = history["samples"].as_array().unwrap().iter().filter(|sample| sample["boot"] == boot);
        samples
            .flat_map(|sample| sample["first"].as_u64().unwrap()..=sample["last"].as_u64().unwrap())
            .collect()
    }
}

#[test]
fn any_node_shows_all_and_a_host_counts_once() {
    let desk = Desk::with("Wait : 'await go; : > Wait';");
    let nodes = desk.network(3, "--slots 2");
    desk.detach("main.ride", &nodes[0]);
    until("the total has one slot in use, and the machine's memory once", || {
        let top = desk.top(&nodes[2]);
        let own = top["nodes"][0]["sensors"]["memory.total"].as_f64().unwrap_or(0.0);
        let all = top["total"]["memory.total"].as_f64().unwrap_or(0.0);
        top["total"]["slots.used"] == 1.0
            && top["total"]["slots.total"] == 6.0
            && (all / own - 1.0).abs() < 0.01
    });
    let shown = desk.ride("top --dir n1").exits(0).prints("main.ride").prints("3 up");
    assert!(desk.ids(&nodes[0]).iter().all(|id| shown.stdout.contains(id)));
    desk.ride("sensors --only cpu. --dir n1").exits(0).prints("cpu.busy");
    desk.ride("sensors nobody --dir n1").exits(2).says("no node has the host or id `nobody`");
}

#[test]
fn a_history_outlives_its_node_and_a_restart_of_all() {
    let desk = Desk::new();
    let mut nodes = desk.network(3, "--slots 1");
    desk.configure(&nodes[0], "[sensors]\ninterval = '100ms'");
    let ids = desk.ids(&nodes[0]);
    // More than a batch has.
    until("node 1 has many samples", || desk.numbers(&nodes[0], &ids[1], 1).len() >= 40);
    nodes[1].process.kill();
    until("it is shown as lost", || desk.top_of(&nodes[2], &ids[1])["presence"] == "lost");
    let kept = desk.numbers(&nodes[2], &ids[1], 1);
    assert!(kept.len() >= 15 && kept.iter().copied().eq(1..=kept.len() as u64), "{kept:?}");
    desk.ride("top --dir n0").exits(0).prints(" lost ");

    desk.restart(&mut nodes[1..2]);
    nodes[2].process.stop(Signal::TERM);
    until("a leave is shown as one", || desk.top_of(&nodes[0], &ids[2])["presence"] == "left");
    nodes[..2].iter_mut().rev().for_each(|node| node.process.stop(Signal::TERM));
    desk.restart(&mut nodes[..1]);
    assert!(desk.numbers(&nodes[0], &ids[1], 1).starts_with(&kept));
    assert!(desk.numbers(&nodes[0], &ids[0], 1).len() >= 15);
}

#[test]
fn a_plug_in_runs_on_tagged_nodes_that_join_later_and_ends_with_them() {
    let desk = Desk::new();
    let first = desk.found("n0", "");
    let plug_in = |value| {
        format!(
            r#"[plugin.probe]
               tags = ["lab"]
               command = '''exec 3> "$HERE/lock"; flock 3; echo "level {value}"; sleep 600'''"#
        )
    };
    desk.configure(&first, &plug_in(7));
    let mut second = desk.join("n1", &first, "--tag lab");
    let ids = desk.ids(&first);
    let level = |id: &str| desk.top_of(&first, id)["sensors"]["probe.level"].clone();
    until("its value shows", || level(&ids[1]) == 7.0);
    assert_eq!(level(&ids[0]), Value::Null);

    desk.configure(&second, &plug_in(8));
    until("the new program has replaced it", || level(&ids[1]) == 8.0);
    assert_eq!(desk.ride("config show --dir n0").exits(0).stdout, plug_in(8));
    assert!(is_locked(&desk.path("lock")));
    second.process.kill();
    until("its processes are gone", || !is_locked(&desk.path("lock")));
}

#[test]
fn plug_ins_that_misbehave_are_named_and_the_example_works_beside_them() {
    let desk = Desk::new();
    let node = desk.found("n0", "");
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/sensor/settings.toml");
    let others = r#"
        [plugin.dying]
        command = 'note dying; echo no sensor here >&2; exit 3'
        [plugin.missing]
        command = ["/no/such/program"]
        [plugin.flood]
        command = 'seq 1000000000 | sed "s/.*/name& 1/"'
        [plugin.endless]
        command = 'echo sound 1; cat /dev/zero'
        [plugin.garbled]
        command = 'printf "\033[2J 1\n"; sleep 600'"#;
    desk.configure(&node, &(std::fs::read_to_string(example).unwrap() + others));
    let expected = [
        "`dying` has ended, and is started again: exit status 3: no sensor here",
        "`missing` has ended",
        "`flood` has printed more than 128 names",
        "`endless` has printed a line of more than 1024 bytes",
        "`garbled` has printed a line that has a name that is not",
        "files.open=",
        "endless.sound=1",
    ];
    until("`top` shows each fault and value", || {
        let shown = desk.ride("top --dir n0").exits(0).stdout;
        !shown.contains('\x1b') && expected.iter().all(|text| shown.contains(text))
    });
    until("the one that ended has run again", || desk.read("runs").lines().count() > 1);
}

#[test]
fn faulty_settings_are_refused_by_their_line_and_change_nothing() {
    let desk = Desk::new();
    let node = desk.found("n0", "");
    desk.configure(&node, "# first\n");
    desk.write("bad.toml", "\u{feff}[alert.hot]\r\ncommand = 'true'\r\nwhen = 'cpu.bsy > 1'\r\n");
    desk.ride("config set bad.toml --dir n0").exits(2).says("bad.toml: line 3: there is no sensor `cpu.bsy`");
    let alert =
        |when, url| format!("plugin.q.command = 'q'\nalert.a = {{ when = '{when}', webhook = '{url}' }}");
    for (text, flaw) in [
        ("sensors.interval = '18446744073709551615s 1000ms'".to_owned(), "write the time"),
        (alert("cpu.busy:zzz > 0", "http://h"), "cpu.busy has no parts"),
        (alert("q.age > 5m", "http://[::1]"), "is no value of q.age"),
        (alert("q.age > 5M", "http://[x:99999/"), "a webhook is a URL"),
    ] {
        desk.write("bad.toml", text);
        desk.ride("config check bad.toml").exits(2).says(flaw);
    }
    desk.ride("config check absent.toml").exits(2).says("cannot read absent.toml");
    assert_eq!(desk.ride("config show --dir n0").exits(0).stdout, "# first\n");
}

/// The closure has the kernel evict a mapped file, and touches it again.
#[test]
fn a_job_that_pages_warns_its_owner_while_it_runs() {
    let desk = Desk::with("Thrash : 'python3 \"$HERE/thrash.py\"; : > Thrash';");
    if desk.shell("stat -f -c %T .").stdout.trim() == "tmpfs" {
        return skip("the folder for temporary files is in memory");
    }
    let thrash = "
import mmap, os, time
MADV_PAGEOUT, here = 21, os.environ['HERE']
with open(here + '/data', 'w+b') as file:
    file.write(os.urandom(2 << 20)); file.flush(); os.fsync(file.fileno())
    pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    pages.madvise(mmap.MADV_RANDOM)
    for _ in range(3000):
        if os.path.exists(here + '/go'): break
        sum(pages[::4096]); pages.madvise(MADV_PAGEOUT); time.sleep(0.05)
";
    desk.write("thrash.py", thrash);
    let run = desk.start("run main.ride");
    until("the terminal warns", || run.stderr().contains("is paging while this job's closures run there"));
    desk.ride("status 1").exits(0).prints("is paging");
    desk.write("go", "");
    assert_eq!(run.end().exits(0).stderr.matches("is paging").count(), 1);
}
