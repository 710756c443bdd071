//! Alerts on real nodes, to commands and to a webhook that the test serves on 127.0.0.1.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Desk, Node, until};

const LOG: &str = r#"command = 'echo "$RIDE_ALERT_KIND $RIDE_ALERT_NODE" >> "$HERE/alerts"'"#;

impl Desk {
    /// Waits until there are so many alerts and none is pending.
    fn settled_alerts(&self, node: &Node, count: usize) -> Vec<Value> {
        let mut alerts = Vec::new();
        until(&format!("{count} alerts are settled"), || {
            let listed = self.ride(&format!("alerts --json --dir {}", node.dir));
            alerts = serde_json::from_str(&listed.stdout).unwrap_or_default();
            alerts.len() >= count && alerts.iter().all(|alert: &Value| alert["delivery"] != "pending")
        });
        assert_eq!(alerts.len(), count, "{alerts:?}");
        alerts
    }
}

type Requests = Arc<Mutex<Vec<(String, Value)>>>;

/// Gives these answers in turn. Returns its address, and the first line and the body of each request.
pub fn webhook(answers: &'static [&str]) -> (String, Requests) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (address, heard) = (listener.local_addr().unwrap().to_string(), requests.clone());
    std::thread::spawn(move || {
        for (answer, stream) in answers.iter().zip(listener.incoming()) {
            let mut stream = BufReader::new(stream.unwrap());
            let lines = stream.by_ref().lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let length = head
                .iter()
                .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let body = serde_json::from_reader(stream.by_ref().take(length.unwrap())).unwrap();
            heard.lock().unwrap().push((head[0].clone(), body));
            write!(stream.get_mut(), "HTTP/1.1 {answer}\r\nContent-Length: 0\r\n\r\n").unwrap();
        }
    });
    (address, requests)
}

#[test]
fn the_leaders_loss_and_return_are_told_once_and_a_leave_is_not() {
    let desk = Desk::new();
    let mut nodes = desk.network(3, "");
    desk.configure(
        &nodes[1],
        &format!("[alert.a]\nwhen = 'lost'\n{LOG}\n[alert.b]\nwhen = 'returned'\n{LOG}"),
    );
    let (members, ids) = (desk.members(&nodes[0]), desk.ids(&nodes[0]));
    let leader = members.iter().position(|member| member["leader"] == true).unwrap();
    let (other, last) = ((leader + 1) % 3, (leader + 2) % 3);
    nodes[leader].process.kill();
    desk.settled_alerts(&nodes[other], 1);
    desk.restart(&mut nodes[leader..=leader]);
    desk.settled_alerts(&nodes[other], 2);

    // The last to leave stays in the view.
    [other, leader, last].into_iter().for_each(|node| nodes[node].process.stop(Signal::TERM));
    desk.restart(&mut nodes[last..=last]);
    desk.restart(&mut nodes[other..=other]);
    desk.settled_alerts(&nodes[other], 2);
    assert_eq!(desk.read("alerts"), format!("lost {0}\nreturned {0}\n", ids[leader]));
}

#[test]
fn an_alert_whose_courier_dies_is_delivered_by_another_with_the_same_id() {
    let desk = Desk::new();
    let mut nodes = desk.network(3, "");
    let command = r#"echo $RIDE_ALERT_ID >> "$HERE/begun"; await go; echo $NODE >> "$HERE/done""#;
    let settings = format!("[alert.a]\nwhen = 'slots.total > 0'\ntags = ['odd']\ncommand = '{command}'");
    desk.configure(&nodes[0], &settings);
    let leader = desk.members(&nodes[0]).iter().position(|member| member["leader"] == true).unwrap();
    let _watched = desk.join("n3", &nodes[0], "--tag odd --cluster far");
    desk.await_file("begun");
    nodes[leader].process.kill();
    until("another has begun", || desk.read("begun").lines().count() == 2);
    desk.write("go", "");
    let alerts = desk.settled_alerts(&nodes[(leader + 1) % 3], 1);
    assert_eq!(desk.read("begun"), format!("{}\n", alerts[0]["id"].as_str().unwrap()).repeat(2));
    assert_eq!(desk.read("done").lines().count(), 1);
}

#[test]
fn each_crossing_of_a_plug_ins_value_runs_the_command_once_with_its_facts_as_text() {
    let desk = Desk::new();
    let node = desk.found("n0", "--cluster $(touch${IFS}pwned)");
    desk.write("level", "level 9\n");
    let settings = r#"
        sensors.interval = "100ms"
        plugin.tank.command = 'while :; do cat "$HERE/level"; sleep 0.05; done'
        alert.high = { when = "tank.level > 5", for = "300ms", command = 'facts=$(cat); (sleep 0.2; echo "$facts" >> "$HERE/facts") 2>/dev/null & : "$RIDE_ALERT_CLUSTER"' }
        alert.low = { when = "tank.level < 5", for = "600ms", command = 'echo no pump >&2; exit 4' }"#;
    desk.configure(&node, settings);
    desk.settled_alerts(&node, 1);
    desk.write("level", "level 1\n");
    let low = desk.settled_alerts(&node, 2).remove(1);
    assert_eq!(low["fault"], "its command failed: exit status 4: no pump");
    desk.write("level", "level 7.5\n");
    desk.settled_alerts(&node, 3);
    let facts =
        Vec::from_iter(desk.read("facts").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(Vec::from_iter(facts.iter().map(|facts| facts["value"].as_f64().unwrap())), [9.0, 7.5]);
    assert!(facts[0]["cluster"] == "$(touch${IFS}pwned)" && !desk.has("n0/pwned"));
    desk.ride("alerts --dir n0").exits(0).prints("has tank.level at 7.5, and above 5 for 300ms");
}

#[test]
fn a_webhook_is_tried_again_while_it_is_unavailable_and_its_url_stays_secret() {
    let desk = Desk::new();
    let node = desk.found("n0", "");
    let (busy, to_busy) = webhook(&["503 Service Unavailable", "200 OK", "200 OK"]);
    let (moved, to_moved) = webhook(&["307 Temporary Redirect\r\nLocation: /elsewhere", "200 OK"]);
    let rule = |name, address| {
        format!("[alert.{name}]\nwhen = 'slots.total > 0'\nwebhook = 'http://{address}/s3cret'\n")
    };
    desk.configure(&node, &(rule("busy", &busy) + &rule("moved", &moved)));
    let alerts = desk.settled_alerts(&node, 2);
    assert_eq!(alerts[0]["delivery"], "delivered");
    assert_eq!(alerts[1]["fault"], "its webhook answered 307 Temporary Redirect");
    let to_busy = to_busy.lock().unwrap();
    assert_eq!((to_busy.len(), to_moved.lock().unwrap().len()), (2, 1));
    assert!(
        to_busy.iter().all(|(line, body)| line == "POST /s3cret HTTP/1.1" && body["id"] == alerts[0]["id"])
    );
    assert!(!(format!("{alerts:?}") + &node.process.stderr()).contains("s3cret"));
}

#[test]
fn a_lone_node_repeats_nothing_after_a_stop_and_tells_of_its_crash_in_order() {
    let desk = Desk::new();
    let mut nodes = [desk.found("n0", "")];
    let settings = format!(
        r#"[alert.a]
           when = 'lost'
           command = 'sleep 0.5; echo lost >> "$HERE/alerts"'
           [alert.b]
           when = 'returned'
           {LOG}
           [alert.c]
           when = 'once.value > 0'
           command = 'echo begun >> "$HERE/alerts"; await go'
           [alert.d]
           when = 'disk.free:/nowhere > 1'
           {LOG}
           [plugin.once]
           command = '[ -e "$HERE/go" ] || echo value 1; sleep 600'"#
    );
    desk.configure(&nodes[0], &settings);
    desk.await_file("alerts");
    until("the blind alert is named", || {
        desk.ride("top --dir n0").stdout.contains("`d` watches disk.free:/nowhere")
    });
    nodes[0].process.signal(Signal::TERM);
    // Nothing shows that it is waiting for the command.
    std::thread::sleep(std::time::Duration::from_millis(500));
    desk.write("go", "");
    until("it has ended", || !nodes[0].process.is_running());
    desk.restart(&mut nodes);
    desk.settled_alerts(&nodes[0], 1);

    nodes[0].process.kill();
    desk.restart(&mut nodes);
    let alerts = desk.settled_alerts(&nodes[0], 3);
    assert!(alerts.iter().map(|alert| alert["time"].as_str()).is_sorted(), "{alerts:?}");
    assert_eq!(desk.read("alerts"), format!("begun\nlost\nreturned {}\n", desk.ids(&nodes[0])[0]));
}
