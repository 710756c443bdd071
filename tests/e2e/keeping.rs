//! Loaded data, kept results and saves outlive the nodes that held them.

use std::fs;

use crate::support::{Desk, Node, each, lines, until};

impl Desk {
    /// The files in a node's store that have just these bytes.
    pub fn copies(&self, node: &Node, bytes: &str) -> Vec<String> {
        let folder = format!("{}/blocks", node.dir);
        let files = self.list(&folder).into_iter().map(|name| format!("{folder}/{name}"));
        files.filter(|file| fs::read(self.path(file)).is_ok_and(|found| found == bytes.as_bytes())).collect()
    }
}

#[test]
fn loaded_data_kept_results_and_saves_survive_any_one_node() {
    each(0..3, |victim| {
        let desk = Desk::with_gated_program();
        desk.write(
            "kept.ride",
            "Kept.i : 'meet 3 kept; seq $i 5000 > Kept' for i in 0..3 with keep;
             Saved.i = Kept.i : 'tac Kept > Saved'; () = Saved.i : home.'save saved/$i';",
        );
        let mut nodes = desk.network(3, "--slots 1");
        desk.run_to_gate(3, &nodes[victim]);
        desk.ride("suspend 1 --dir n0").exits(0);
        desk.open("go");
        let job = desk.detach("kept.ride", &nodes[victim]);
        until("the job is done", || desk.status(job, &nodes[victim])["state"] == "done");
        nodes[victim].process.kill();

        let other = &nodes[(victim + 1) % 3];
        desk.await_members(other, 2);
        let check = "for i in 0 1 2; do
            ride get 2 Kept.$i | cmp - <(seq $i 5000) && tac saved/$i | cmp - <(seq $i 5000) || exit; done";
        desk.shell(&format!("export RIDE_DIR={}; ride wait 2 && ride resume 1 && {check}", other.dir))
            .exits(0);
        desk.finish_gated(other);
    });
}

#[test]
fn lost_copies_are_restored_so_that_both_first_holders_may_go() {
    let lines = lines(5000);
    each(["done", "running"], |state| {
        let desk = Desk::with(match state {
            "done" => "X : 'seq 5000 > X' with keep;",
            _ => "Data : home.'load data'; Go : 'await go; touch Go'; X = Data Go : 'cp Data X' with keep;",
        });
        desk.write("data", &lines);
        desk.write("later.ride", "Later.i : 'seq $i 4000 > Later' for i in 0..5 with keep;");
        let mut nodes = desk.network(5, "--slots 1");
        let job = desk.detach("main.ride", &nodes[0]);
        fs::remove_file(desk.path("data")).unwrap();
        until("the job has come so far", || desk.status(job, &nodes[0])["state"] == state);
        desk.ride("clean --dir n0").exits(0);

        let holders = |nodes: &[Node]| -> Vec<String> {
            let holders = nodes.iter().filter(|node| !desk.copies(node, &lines).is_empty());
            holders.map(|node| node.dir.clone()).collect()
        };
        until("only the keepers have the block", || holders(&nodes).len() == 2);
        for holder in holders(&nodes) {
            until("two live nodes have the block", || holders(&nodes).len() >= 2);
            // A copy counts once it is synced and logged, and a later job's end comes after that.
            desk.ride(&format!("submit later.ride --dir {}", nodes[0].dir)).exits(0);
            nodes.retain(|node| node.dir != holder);
            desk.await_members(&nodes[0], nodes.len());
        }
        desk.open("go");
        desk.ride(&format!("wait {job} --dir {}", nodes[0].dir)).exits(0);
        assert!(desk.ride(&format!("get {job} X --dir {}", nodes[0].dir)).exits(0).stdout == lines);
    });
}

#[test]
fn clean_frees_every_nodes_store_and_spares_kept_results_unless_told() {
    let desk = Desk::with("Big.i : 'meet 3; seq $i 5000 > Big' for i in 0..6; All = Big.* : system.cat;");
    desk.write("kept.ride", "Kept : 'seq 7000 > Kept' with keep;");
    let nodes = desk.network(3, "--slots 1");
    desk.ride("submit main.ride --dir n0").exits(0);
    desk.ride("submit kept.ride --dir n0").exits(0);
    let stored = || nodes.iter().map(|node| desk.list(&format!("{}/blocks", node.dir)).len()).sum::<usize>();

    desk.ride("clean --dir n1").exits(0);
    until("only the two kept copies are left", || stored() == 2);
    assert_eq!(desk.ride("get 2 Kept --dir n2").exits(0).stdout.lines().count(), 7000);
    desk.ride("clean --all --dir n2").exits(0);
    until("nothing of the jobs is left", || {
        let books = nodes.iter().flat_map(|node| desk.list(&format!("{}/books", node.dir)));
        stored() == 0 && books.filter(|book| book.starts_with("rec")).count() == 0
    });
}
