//! Nodes on hosts of their own: network namespaces around a router, whose nftables rules cut the links.
//!
//! It all lies in one user namespace, so it needs no root and cannot reach the machine's own network.

use std::ops::Range;
use std::process::Stdio;

use crate::mpi;
use crate::support::{Desk, EVICTION_TIME, Node, Process, each, skip, until};

const ROUTER: &str = "192.0.2.254";

/// The desk's commands run on the router, which reaches every host whatever is cut.
struct Lab {
    desk: Desk,
    /// Each keeps a namespace alive.
    hosts: Vec<Process>,
    _router: Process,
}

impl Lab {
    /// Gives nothing, and says so, on a machine that cannot do it.
    fn new(program: &str, hosts: usize) -> Option<Self> {
        let mut desk = Desk::with(program);
        let probe = desk.shell(
            "unshare --user --map-root-user --net sh -c \
             'nsenter --version && ip link add name one type veth peer name two && nft add table ip probe'",
        );
        if probe.code != Some(0) {
            skip(&format!("it needs user namespaces, iproute2 and nftables: {}", probe.stderr));
            return None;
        }
        let router = namespace(&desk, &["--user", "--map-root-user"]);
        desk.inside = Some(router.pid());
        desk.shell("ip link set lo up && echo 1 > /proc/sys/net/ipv4/ip_forward").exits(0);
        let host = |n| {
            let host = namespace(&desk, &[]);
            let (pid, address) = (host.pid(), address(n));
            let script = format!(
                "set -e; ip link add name host{n} type veth peer name eth0 netns {pid}
                 ip address add {ROUTER} peer {address} dev host{n}; ip link set host{n} up
                 nsenter --net --target {pid} sh -ec 'ip link set lo up; ip link set eth0 up
                     ip address add {address} peer {ROUTER} dev eth0; ip route add default via {ROUTER}'"
            );
            desk.shell(&script).exits(0);
            host
        };
        let hosts = (0..hosts).map(host).collect();
        Some(Self { desk, hosts, _router: router })
    }

    /// Starts a node `nN` on each of these hosts. `n0` founds the network.
    fn nodes(&self, hosts: Range<usize>, options: &str) -> Vec<Node> {
        let node = |n: usize| {
            let options = format!("--listen {} --slots 1 {options}", address(n));
            let host = self.hosts[n].pid();
            let ticket = if n == 0 { "" } else { "n0/ticket" };
            let mut node = self.desk.launch(&format!("n{n}"), &options, ticket, Some(host));
            self.desk.await_ticket(&mut node);
            node
        };
        hosts.map(node).collect()
    }

    /// Drops all packets between the two groups of hosts, in silence.
    fn cut(&self, these: &[usize], those: &[usize]) {
        let (these, those) = (addresses(these), addresses(those));
        self.filter(&format!(
            "ip saddr {these} ip daddr {those} drop; ip saddr {those} ip daddr {these} drop;"
        ));
    }

    /// Lets no connection in to these hosts, as behind a NAT.
    fn hide(&self, hosts: &[usize]) {
        self.filter(&format!("ip daddr {} tcp flags & (syn | ack) == syn drop;", addresses(hosts)));
    }

    fn heal(&self) {
        self.filter("");
    }

    fn filter(&self, rules: &str) {
        let chain = format!("chain cuts {{ type filter hook forward priority 0; {rules} }}");
        self.desk.write("rules", format!("flush ruleset\ntable ip lab {{\n{chain}\n}}\n"));
        self.desk.shell("nft -f rules").exits(0);
    }
}

fn namespace(desk: &Desk, options: &[&str]) -> Process {
    let mut command = desk.command("unshare");
    command.args(options).args(["--net", "sh", "-c", "echo ready; exec cat"]);
    let process = Process::spawn(command.stdin(Stdio::piped()));
    until("the namespace is there", || process.stdout() == "ready\n");
    process
}

fn address(host: usize) -> String {
    format!("192.0.2.{}", host + 1)
}

fn addresses(hosts: &[usize]) -> String {
    format!("{{ {} }}", hosts.iter().map(|&host| address(host)).collect::<Vec<_>>().join(", "))
}

/// Each node makes a large random block, and then each reads them all. `agreed` has a line for each different sum.
fn exchange(nodes: usize) -> String {
    format!(
        "Big.i : 'note Big.$i; await go; head -c 300000 /dev/urandom > Big' for i in 0..{nodes};
         Seen.j = Big.* : 'note Seen.$j; meet {nodes}; cat Big/* | cksum > Seen' for j in 0..{nodes};
         Agreed = Seen.* : 'sort -u Seen/* | cut -d \" \" -f 2 > Agreed';
         () = Agreed : home.'save agreed'; () = Big.i : home.'save big/$i';"
    )
}

/// Lets the job of [`exchange`] finish, which must not have noticed any loss.
#[track_caller]
fn finish_exchange(desk: &Desk, submit: Process, nodes: &[Node]) {
    desk.open("go");
    submit.end().exits(0);
    assert_eq!(desk.read("agreed"), format!("{}\n", 300_000 * nodes.len()));
    assert_eq!(desk.list("big").len(), nodes.len());
    desk.runs("").assert_once_each(2 * nodes.len());
    assert_eq!(desk.status(1, &nodes[0])["recoveries"], 0);
}

#[test]
fn cluster_0_finishes_while_a_cluster_that_is_cut_off_stops_and_then_rejoins() {
    let program = "N.i : 'note N.$i; await go go-$NODE; echo $i > N' for i in 0..100;
                   Total = N.* : system.sum; () = Total : home.'save total';";
    let Some(lab) = Lab::new(program, 5) else { return };
    let desk = &lab.desk;
    let (home, away) = (lab.nodes(0..3, ""), lab.nodes(3..5, "--cluster away"));
    let submit = desk.start("submit main.ride --dir n0");
    desk.await_runs("N", 5);
    lab.cut(&[0, 1, 2], &[3, 4]);
    for node in &away {
        until("it knows that it is cut off", || desk.members(node).is_empty());
        desk.ride(&format!("jobs --dir {}", node.dir)).exits(3).says("needs 2 of its 3 voters");
        desk.open(&format!("go-{}", node.dir));
    }
    desk.await_members(&home[0], 3);
    desk.open("go");
    submit.end().exits(0);
    assert_eq!(desk.read("total"), "4950\n");

    lab.heal();
    home.iter().chain(&away).for_each(|node| desk.await_members(node, 5));
    desk.ride("wait 1 --dir n4").exits(0);
    desk.write("next.ride", "N.i : 'meet 5; touch N' for i in 0..5;");
    desk.ride("submit next.ride --dir n3").exits(0);
    let runs = desk.runs("N");
    assert!(away.iter().all(|node| runs.on(node).len() == 1), "{runs:?}");
    assert_eq!(runs.count(), 102, "{runs:?}");
}

#[test]
fn a_leader_that_is_cut_off_is_replaced_and_comes_back_into_the_same_job() {
    let Some(lab) = Lab::new("", 3) else { return };
    let desk = &lab.desk;
    desk.write_gated_program();
    let nodes = lab.nodes(0..3, "");
    desk.run_to_gate(3, &nodes[0]);
    lab.cut(&[0], &[1, 2]);
    desk.await_members(&nodes[1], 2);
    until("the old leader knows that it is cut off", || desk.members(&nodes[0]).is_empty());
    lab.heal();
    nodes.iter().for_each(|node| desk.await_members(node, 3));
    desk.finish_gated(&nodes[0]);
}

#[test]
fn nodes_that_can_only_dial_out_are_full_members() {
    let Some(lab) = Lab::new(&exchange(5), 5) else { return };
    lab.hide(&[3, 4]);
    let nodes = lab.nodes(0..5, "");
    let submit = lab.desk.start("submit main.ride --dir n4");
    lab.desk.await_runs("Big", 5);
    finish_exchange(&lab.desk, submit, &nodes);
}

#[test]
fn one_cut_link_evicts_nobody_and_blocks_go_around_it() {
    each([0, 1], |end| {
        let Some(lab) = Lab::new(&exchange(3), 3) else { return };
        let nodes = lab.nodes(0..3, "--web :8080");
        let submit = lab.desk.start("submit main.ride --dir n2");
        lab.desk.await_runs("Big", 3);
        lab.cut(&[end], &[2]);
        std::thread::sleep(EVICTION_TIME);
        let ask = r"printf 'GET /api/network?token=%s HTTP/1.0\r\n\r\n' $(cat n0/web-token) >&3; cat <&3";
        let network = || lab.desk.shell(&format!("exec 3<>/dev/tcp/{}/8080; {ask}", address(0))).stdout;
        until("the dashboard shows both ends of the cut", || network().matches("relayed").count() == 2);
        finish_exchange(&lab.desk, submit, &nodes);
    });
}

#[test]
fn both_mpis_make_one_world_across_hosts() {
    let Some(lab) = Lab::new("", 2).filter(|lab| mpi::build(&lab.desk)) else { return };
    let _nodes = lab.nodes(0..2, "");
    for program in mpi::MPIS {
        let ended = lab.desk.ride(&format!("mpirun --dir n0 -np 2 ./{program}")).exits(0);
        assert_eq!(mpi::nodes_of_world(&ended, 2), 2);
    }
}
