//! The loss of most voters, for a while or for good.

use rustix::process::Signal;

use crate::support::{Desk, each, until};

#[test]
fn without_a_majority_commands_name_the_missing_voters_and_the_job_waits_for_one_of_them() {
    let desk = Desk::with_gated_program();
    let mut nodes = desk.network(3, "--slots 1");
    // Members are listed in the order of their joining.
    let members = desk.members(&nodes[0]);
    desk.run_to_gate(3, &nodes[0]);
    nodes[1..].iter().for_each(|node| node.process.signal(Signal::STOP));
    nodes[1..].iter_mut().for_each(|node| node.process.kill());
    until("n0 knows that it is alone", || desk.ride("jobs --dir n0").code == Some(3));
    for command in ["jobs", "status 1", "suspend 1", "submit -"] {
        let ended = desk.ride(&format!("{command} --dir n0")).exits(3).says("needs 2 of its 3 voters");
        members[1..].iter().fold(ended, |ended, member| ended.says(member["id"].as_str().unwrap()));
    }

    desk.restart(&mut nodes[2..]);
    desk.await_members(&nodes[0], 2);
    // A request that met no majority may still take effect.
    desk.ride("resume 1 --dir n0").exits(0);
    desk.finish_gated(&nodes[0]);
}

#[test]
fn a_survivor_takes_over_and_old_voters_that_come_back_join_it() {
    each([[0, 1, 2], [2, 0, 1]], |[survivor, first, second]| {
        let desk = Desk::with("X : 'note X; await go; echo $RIDE_JOB > X'; () = X : home.'save x';");
        let mut nodes = desk.network(3, "--slots 1");
        desk.detach("main.ride", &nodes[survivor]);
        desk.await_runs("X", 1);
        nodes.iter_mut().for_each(|node| node.process.kill());
        desk.relaunch(&mut nodes[survivor], "--take-over");
        desk.await_ticket(&mut nodes[survivor]);
        desk.open("go");
        desk.ride(&format!("wait 1 --dir n{survivor}")).exits(0);
        desk.ride(&format!("submit main.ride --dir n{survivor}")).exits(0);
        assert_eq!(desk.read("x"), "2\n");

        for (count, old) in [(2, first), (3, second)] {
            desk.restart(&mut nodes[old..=old]);
            desk.await_members(&nodes[old], count);
            assert_eq!(desk.status(2, &nodes[old])["state"], "done");
        }
        // All three vote again, so the one that took over is no longer needed.
        nodes[survivor].process.kill();
        desk.await_members(&nodes[first], 2);
        desk.ride(&format!("submit main.ride --dir n{first}")).exits(0);
        assert_eq!(desk.read("x"), "3\n");
    });
}
