//! Jobs' mail and webhooks, to servers that the test runs on 127.0.0.1.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use crate::alerts::webhook;
use crate::support::{Desk, until};

/// Takes so many mails, but for the address `unknown@…`. Gives its port, and all that each sender said.
fn mail_server(count: usize) -> (u16, Receiver<String>) {
    let (listener, (sender, mails)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().take(count).map(Result::unwrap) {
            let (mut heard, mut is_in_text) = (String::new(), false);
            stream.write_all(b"220 ready\r\n").unwrap();
            for line in BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok) {
                heard += &format!("{line}\n");
                let answer = match &*line {
                    "." => "250 taken",
                    _ if is_in_text => continue,
                    "DATA" => "354 go on",
                    "QUIT" => "221 bye",
                    _ if line.contains("<unknown@") => "550 no such mailbox",
                    _ => "250 ok",
                };
                is_in_text = line == "DATA";
                write!(stream, "{answer}\r\n").ok();
            }
            sender.send(heard).ok();
        }
    });
    (port, mails)
}

#[test]
fn a_webhook_hears_of_a_jobs_start_and_end_in_order_though_the_leader_is_lost() {
    let desk = Desk::with("Out : 'await go; exit 3';");
    let mut nodes = desk.network(3, "--slots 1");
    let (address, requests) = webhook(&["503 Busy", "200 OK", "200 OK", "200 OK"]);
    let leader = desk.members(&nodes[0]).iter().position(|member| member["leader"] == true).unwrap();
    let other = (leader + 1) % 3;
    let job = desk.detach(&format!("main.ride --webhook http://{address}/secret"), &nodes[other]);
    until("the start is taken", || requests.lock().unwrap().len() == 2);
    nodes[leader].process.kill();
    desk.write("go", "");
    until("the end is told", || requests.lock().unwrap().last().unwrap().1["event"] == "ended");

    let mut heard = Vec::from_iter(requests.lock().unwrap().iter().map(|(_, body)| body.clone()));
    heard.dedup_by_key(|body| body["id"].clone());
    let texts = Vec::from_iter(heard.iter().map(|body| body["text"].as_str().unwrap()));
    assert_eq!(
        texts,
        [format!("job {job} (main.ride) has started"), format!("job {job} (main.ride) has ended: failed")]
    );
    assert!(!desk.status(job, &nodes[other]).to_string().contains("secret"));
    assert_eq!(desk.ride(&format!("alerts --json --dir n{other}")).exits(0).stdout, "[]\n");
}

#[test]
fn mail_goes_to_each_address_and_a_refusal_shows_in_the_jobs_status() {
    let desk = Desk::with("Out : 'echo > Out';");
    let node = desk.found("n0", "");
    desk.ride("submit main.ride --dir n0 --mail team@example.org").exits(2).says("no mail server");
    desk.ride("run main.ride --mail team@example.org").exits(2).says("need a joined network");
    let (port, mails) = mail_server(4);
    desk.configure(&node, &format!("[mail]\nhost = '127.0.0.1'\nport = {port}\nfrom = 'ride@example.org'"));
    desk.ride("submit main.ride --dir n0 --mail a@example.org,b@example.org")
        .exits(2)
        .says("is no mail address");

    let job = desk.detach("main.ride --mail team@example.org --mail unknown@example.org", &node);
    let mails = Vec::from_iter((0..4).map(|_| mails.recv_timeout(Duration::from_secs(120)).unwrap()));
    let taken = Vec::from_iter(mails.iter().filter(|mail| mail.contains("RCPT TO:<team@example.org>")));
    assert!(taken[0].contains(&format!("Subject: RiDE: job {job} (main.ride) has started\n")), "{taken:?}");
    assert!(
        taken[1].contains(&format!("Subject: RiDE: job {job} (main.ride) has ended: done\n")),
        "{taken:?}"
    );
    until("the status has the refusal", || {
        desk.status(job, &node)["warnings"].to_string().contains("no such mailbox")
    });
}
