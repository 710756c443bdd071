//! Files in a node's folder that are cut short or have a flipped bit. Work may be lost, but nothing wrong comes out.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::{Desk, Ended, each, lines, until};

#[derive(Clone, Copy, Debug)]
enum Damage {
    /// Cuts the file inside the record that is so many hundredths of the way through it.
    Cut(usize),
    Flip(usize),
}

impl Desk {
    fn damage(&self, file: &str, damage: Damage) {
        let mut bytes = fs::read(self.path(file)).unwrap();
        let last = bytes.len() - 1;
        match damage {
            Damage::Flip(share) => bytes[last * share / 100] ^= 0x10,
            Damage::Cut(share) => {
                // A cut between two records leaves a sound book.
                let at = last * share / 100;
                bytes.truncate(if bytes[at..].starts_with(b"Ri") { at + 1 } else { at });
            }
        }
        fs::set_permissions(self.path(file), fs::Permissions::from_mode(0o600)).unwrap();
        fs::write(self.path(file), bytes).unwrap();
    }

    /// The one book of a node whose name begins so.
    fn book(&self, dir: &str, prefix: &str) -> String {
        let books = self.list(&format!("{dir}/books"));
        books.iter().find(|book| book.starts_with(prefix)).unwrap_or_else(|| panic!("{books:?}")).clone()
    }
}

/// A command may fail with a message, but must not hang, crash or give other bytes.
#[track_caller]
fn assert_right_or_refused(ended: Ended, right: &str) {
    match ended.code {
        Some(0) => assert!(ended.stdout == right, "{}", ended.stderr),
        Some(1..=3) => assert!(!ended.stderr.is_empty() && !ended.stderr.contains("panicked"), "{ended:?}"),
        _ => panic!("{ended:?}"),
    }
}

#[test]
fn a_lone_node_with_a_damaged_book_starts_and_says_so() {
    let desk = Desk::with_gated_program();
    desk.write("kept.ride", "Kept : 'seq 7000 > Kept' with keep;");
    let mut node = desk.found("sound", "--slots 2");
    desk.run_to_gate(1, &node);
    desk.ride("submit kept.ride --dir sound").exits(0);
    node.process.stop(Signal::QUIT);
    desk.open("go");

    each(["council", "view", "stock", "record-2", "receipts-1-"], |prefix| {
        let book = desk.book("sound", prefix);
        let damages = [Damage::Cut(0), Damage::Cut(50), Damage::Cut(100), Damage::Flip(0), Damage::Flip(60)];
        for (number, damage) in damages.into_iter().enumerate() {
            eprintln!("{book}: {damage:?}");
            let dir = format!("{book}.{number}");
            desk.shell(&format!("cp -a sound {dir}")).exits(0);
            desk.damage(&format!("{dir}/books/{book}"), damage);
            let mut node = desk.found(&dir, "--slots 2");
            let job =
                desk.shell(&format!("mkdir {dir}.out; cd {dir}.out; ride wait 1 --dir ../{dir} && cat out"));
            // Receipts only save work, and a view only tells whom to ask.
            let job = if ["receipts-1-", "view"].contains(&prefix) { job.exits(0) } else { job };
            assert_right_or_refused(job, &lines(5000));
            assert_right_or_refused(desk.ride(&format!("get 2 Kept --dir {dir}")), &lines(7000));
            desk.ride(&format!("submit kept.ride --dir {dir}")).exits(0);
            node.process.stop(Signal::TERM);
            let said = node.process.stderr();
            assert!(said.contains(&format!("{book} is cut short or damaged")), "{damage:?}: {said}");
        }
    });
}

#[test]
fn a_voter_whose_books_are_all_damaged_loses_nothing_of_the_networks() {
    each([Damage::Cut(50), Damage::Flip(20)], |damage| {
        let desk = Desk::with_gated_program();
        let mut nodes = desk.network(3, "--slots 1");
        desk.run_to_gate(3, &nodes[0]);
        nodes[0].process.kill();
        for prefix in ["council", "view", "stock", "receipts-1-"] {
            desk.damage(&format!("n0/books/{}", desk.book("n0", prefix)), damage);
        }
        desk.restart(&mut nodes[..1]);
        assert!(nodes[0].process.stderr().contains("damaged"));
        desk.finish_gated(&nodes[0]);
        // It votes again.
        nodes[1].process.kill();
        desk.await_members(&nodes[0], 2);
        desk.finish_gated(&nodes[0]);
    });
}

#[test]
fn a_voter_that_has_lost_its_log_can_vote_as_soon_as_it_has_joined() {
    each([1, 2], |next| {
        let desk = Desk::new();
        let mut nodes = desk.network(3, "--slots 1");
        nodes[0].process.kill();
        desk.damage("n0/books/council", Damage::Flip(1));
        desk.restart(&mut nodes[..1]);
        nodes[next].process.kill();
        desk.await_members(&nodes[0], 2);
    });
}

#[test]
fn a_block_that_was_damaged_while_its_node_was_down_is_made_again() {
    let desk = Desk::with(
        "Big : 'note Big; seq 5000 > Big'; Gate = Big : 'note Gate; await go; touch Gate';
         Out = Big Gate : 'cp Big Out'; () = Out : home.'save out';",
    );
    let mut nodes = desk.network(1, "");
    desk.detach("main.ride", &nodes[0]);
    desk.await_runs("Gate", 1);
    nodes[0].process.stop(Signal::QUIT);
    desk.damage(&desk.copies(&nodes[0], &lines(5000))[0], Damage::Flip(50));
    desk.restart(&mut nodes);
    desk.open("go");
    desk.ride("wait 1 --dir n0").exits(0);
    assert!(desk.read("out") == lines(5000));
    assert_eq!(desk.runs("Big").count(), 2);
}

#[test]
fn a_kept_block_comes_from_its_sound_copy_and_never_from_a_damaged_one() {
    each([0, 1], |first| {
        let desk = Desk::with("Kept : 'seq 5000 > Kept' with keep; () = Kept : home.'save saved';");
        let nodes = desk.network(3, "--slots 1");
        desk.ride("submit main.ride --dir n0").exits(0);
        desk.ride("clean --dir n0").exits(0);
        let sound = || nodes.iter().flat_map(|node| desk.copies(node, &lines(5000))).collect::<Vec<_>>();
        until("only the keepers have the block", || sound().len() == 2);
        desk.damage(&sound()[first], Damage::Flip(50));
        for node in &nodes {
            desk.ride(&format!("get 1 Kept --output got --dir {}", node.dir)).exits(0);
            desk.ride(&format!("wait 1 --dir {}", node.dir)).exits(0);
            assert!(desk.read("got") == lines(5000) && desk.read("saved") == lines(5000));
        }
        sound().iter().for_each(|copy| desk.damage(copy, Damage::Flip(50)));
        assert_right_or_refused(desk.ride("get 1 Kept --dir n1"), &lines(5000));
    });
}
