//! `with cores`, `memory`, `gpus` and `on`: where closures run, and what becomes of those that no node fits.

use crate::support::{Desk, until};

#[test]
fn a_tag_keeps_closures_on_its_nodes() {
    let desk = Desk::with(
        "Big.i : 'note Big.$i; touch Big' for i in 0..12 with on = 'bigmem';
         After.i = Big.i : 'note After.$i; touch After' with on = 'edge';",
    );
    let first = desk.found("n0", "--slots 2");
    let big = desk.join("n1", &first, "--slots 1 --tag bigmem");
    let edge = desk.join("n2", &first, "--slots 1 --tag other --tag edge");
    desk.ride("submit main.ride --dir n0").exits(0);
    assert_eq!((desk.runs("Big").on(&big).len(), desk.runs("After").on(&edge).len()), (12, 12));
}

#[test]
fn a_submitted_closure_says_what_it_lacks_and_runs_when_such_a_node_joins() {
    for (clause, lack, options) in
        [("on = 'bigmem'", "bigmem", "--slots 1 --tag bigmem"), ("cores = 3", "3 cores", "--slots 3")]
    {
        let desk = Desk::with(&format!(
            "Needy : 'note Needy; touch Needy' with {clause};
             Plain.i : 'note Plain.$i; touch Plain' for i in 0..4;"
        ));
        let first = desk.found("n0", "--slots 2");
        let terminal = desk.start("submit main.ride --dir n0");
        until("the terminal says what is lacking", || terminal.stderr().contains(lack));
        desk.await_runs("Plain", 4);
        assert!(desk.status(1, &first)["remark"].as_str().unwrap().contains(lack));
        assert_eq!(desk.runs("Needy").count(), 0);

        let fitting = desk.join("n1", &first, options);
        terminal.end().exits(0);
        assert_eq!(desk.runs("Needy").on(&fitting).len(), 1);
    }
}

#[test]
fn an_unknown_executor_waits_under_submit_unless_it_looks_misspelt() {
    let desk = Desk::with("A : fpga.'fft';");
    let node = desk.found("n0", "");
    desk.ride("run main.ride").exits(2).says("there is no executor `fpga`");
    desk.ride("submit main.ride --detach --dir n0").exits(0).says("no node has the executor `fpga`");
    until("the job says what it lacks", || desk.status(1, &node)["remark"].to_string().contains("fpga"));
    for (program, help) in
        [("A : pyhton.'a.py:f'", "did you mean `python`"), ("A : run.sh", "stands in quotes")]
    {
        desk.write("main.ride", program);
        desk.ride("submit main.ride --dir n0").exits(2).says(help);
    }
}

#[test]
fn a_wide_closure_is_not_starved_by_narrow_ones() {
    // Each chain of narrow closures goes on until the wide one has run, so both slots are never idle by chance.
    let desk = Desk::with(
        "Step.c.0 : 'touch Step' for c in 0..3;
         Step.c.(n+1)? = Step.c.n : next = '[ -e $HERE/wide ] || { (( n < 400 )); sleep 0.0$((c + 2)); touch next; }' last;
         Wide = Step.0.2 : 'touch $HERE/wide Wide' with cores = 2;",
    );
    desk.ride("run main.ride --slots 2").exits(0);
}

#[test]
fn the_last_real_try_is_shown_if_no_node_fits_the_next() {
    for (tolerate, code) in [("", 1), (", tolerate", 0)] {
        let desk = Desk::with(&format!(
            "A : 'echo real cause; exit 7' with memory = ('1G', '9000T'), retries = 3{tolerate};"
        ));
        let ended = desk.ride("run main.ride").exits(code);
        ended.says("exit status 7; no node fits its next try").says("| real cause").says("/rerun.sh");
        desk.shell("$(find .ride -name rerun.sh)").exits(7).prints("real cause");
    }
}
