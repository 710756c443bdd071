//! A large network of real nodes.

use rustix::process::Signal;

use crate::support::{Desk, shares};

const NODES: usize = 64;

/// No closure ends before one runs on each of so many nodes.
fn meeting(nodes: usize) -> String {
    format!(
        "Met.i : 'mkdir -p $HERE/{nodes}; touch $HERE/{nodes}/$RIDE_NODE
                  for _ in $(seq 100); do set -- $HERE/{nodes}/*; (($# < {nodes})) || break; sleep 0.5; done; echo $i > Met'
           for i in 0..{nodes};
         Total = Met.* : system.sum;
         () = Total : home.'save total';"
    )
}

#[test]
fn sixty_four_nodes_join_at_once_and_all_work_also_after_a_loss_and_a_restart() {
    let desk = Desk::new();
    let first = desk.found("first", "--slots 1 --no-probe");
    let launch = |n| {
        desk.launch(
            &format!("n{n}"),
            &format!("--slots 1 --no-probe{}", ["", " --cluster b"][n % 2]),
            "first/ticket",
            None,
        )
    };
    let mut nodes = Vec::from_iter((1..NODES).map(launch));
    let work = |count: usize| {
        desk.await_members(&first, count);
        desk.write("main.ride", meeting(count));
        let job = desk.ride("submit main.ride --json --dir first").exits(0).json();
        assert_eq!(desk.read("total"), format!("{}\n", count * (count - 1) / 2));
        assert_eq!((shares(&job).len(), shares(&job).contains(&0)), (count, false));
    };
    work(NODES);
    nodes[20].process.kill();
    nodes[31].process.stop(Signal::TERM);
    desk.await_members(&first, NODES - 2);
    desk.restart(&mut nodes[20..21]);
    work(NODES - 1);
}
