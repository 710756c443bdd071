//! A job that stops half-way until the test opens its gate, and that can tell whether it had one history.

use crate::support::{Desk, Node, lines};

/// Random blocks of both sizes are hashed before `Gate` and after it. The job fails if the hashes differ.
const GATED: &str = "
    param NODES = 1;
    Seed : home.'load seed';
    Noise.i : 'note Noise.$i; meet $NODES; head -c $(( i % 2 ? 50000 : 50 )) /dev/urandom > Noise' for i in 0..12;
    Before.i = Noise.i : 'note Before.$i; cksum < Noise > Before';
    Gate = Before.* : 'note Gate; await go; cat Before/* > Gate';
    After.i = Noise.i Gate : 'note After.$i; cksum < Noise > After';
    Out = Gate After.* Seed : 'cat After/* | cmp Gate; cp Seed Out';
    () = Out : home.'save out';";

impl Desk {
    pub fn with_gated_program() -> Self {
        let desk = Self::new();
        desk.write_gated_program();
        desk
    }

    pub fn write_gated_program(&self) {
        self.write("main.ride", GATED);
        self.write("seed", lines(5000));
    }

    /// Submits [`GATED`] as job 1, and lets it run up to its gate. Its loaded file is gone from then on.
    pub fn run_to_gate(&self, nodes: usize, submitter: &Node) {
        self.ride(&format!("submit main.ride --set NODES={nodes} --detach --dir {}", submitter.dir)).exits(0);
        std::fs::remove_file(self.path("seed")).unwrap();
        self.await_runs("Gate", 1);
    }

    /// Opens the gate, and checks the job's result.
    #[track_caller]
    pub fn finish_gated(&self, node: &Node) {
        self.open("go");
        self.ride(&format!("wait 1 --dir {}", node.dir)).exits(0);
        assert!(self.read("out") == lines(5000));
        std::fs::remove_file(self.path("out")).unwrap();
    }

    #[track_caller]
    pub fn assert_only_the_gate_ran_again(&self) {
        ["Noise", "Before", "After"].iter().for_each(|family| self.runs(family).assert_once_each(12));
    }
}
