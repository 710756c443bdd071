//! Closures that need more than a slot, on nodes that differ.

use ride_closure::MemoryHost;
use ride_overlay::ISOLATION;
use ride_sim::{Checker, Cue, Harm, Program, Scenario};
use ride_site::PlantedBug;

use crate::planted::catch;
use crate::{ms, node, starts_at, survive, trio, with_job};

fn with_code(text: &str) -> Program {
    let mut disk = MemoryHost::default();
    ["tasks.py", "k.cl"].into_iter().for_each(|file| disk.insert(file, ""));
    Program::in_memory(text, disk).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn a_job_waits_for_the_one_node_that_fits_and_survives_its_restart() {
    let text = "Wide.i : 'sim ms=100' for i in 0..20 with cores = 2, memory = '3G', gpus = 1, on = 'big';";
    let mut scenario = trio(1, with_code(text));
    scenario.nodes[2].strengthen();
    scenario.nodes[2].joins_at = Some(ms(1000));
    scenario.strike(Cue::Starts(10), Harm::Crash, node(2)).lasts = Some(ms(3000));
    let report = survive(&scenario);
    assert_eq!(starts_at(&report, 0, 2), report.jobs[0].starts.len());
}

#[test]
fn an_accounts_job_keeps_off_a_node_that_cannot_confine_it_and_waits_for_one_that_can() {
    let text = "A.i : 'sim ms=50' for i in 0..40; B.i = A.i : 'sim ms=50';";
    let mut scenario = Scenario { has_accounts: true, ..trio(1, with_code(text)) };
    for node in &mut scenario.nodes[..2] {
        node.gear.lacks.push((ISOLATION.to_owned(), "it has no namespaces".to_owned()));
        node.fits_all = false;
    }
    scenario.strike(Cue::Starts(10), Harm::Crash, node(2)).lasts = Some(ms(3000));
    let report = survive(&scenario);
    assert_eq!(starts_at(&report, 0, 2), report.jobs[0].starts.len());
    catch(PlantedBug::IgnoreIsolation, Checker::Slots, [scenario].into_iter());
}

#[test]
fn a_batch_that_meets_a_long_closure_is_returned_and_loses_no_try() {
    let text = "Quick.i : python.'tasks.py:sim__ms_0__hang_1' for i in 0..500;";
    let mut scenario = with_job(Scenario::new(1, 2, 1, 4), with_code(text), 0);
    scenario.nodes.iter_mut().for_each(|node| node.strengthen());
    let report = survive(&scenario);
    assert_eq!((report.closures(), report.jobs[0].reruns), (500, 0));
    assert!(
        report.branches["closures start in a batch"] > 0 && report.branches["a driver returns a task"] > 0
    );
}

#[test]
fn equivalent_codes_use_nodes_with_either_executor() {
    let text =
        "Part.i : (opencl.'k.cl' python.'tasks.py:sim__ms_100') for i in 0..200 with size = 8, global = 1;";
    let mut scenario = trio(1, with_code(text));
    scenario.nodes[1..].iter_mut().for_each(|node| node.strengthen());
    scenario.nodes[1].gear.executors.clear();
    scenario.nodes[2].gear.devices.clear();
    let report = survive(&scenario);
    let shares = [0, 1, 2].map(|node| starts_at(&report, 0, node));
    assert!(shares[0] == 0 && shares[1] > shares[2] && shares[2] > 20, "{shares:?}");
}
