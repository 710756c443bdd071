use super::*;

/// Three members, of which the first sends numbers to the second.
struct Net {
    view: View,
    nodes: Vec<Links<u32, ()>>,
    now: Time,
    cut: Vec<[u64; 2]>,
    got: Vec<u32>,
}

impl Net {
    fn new() -> Self {
        let view = View::new((0..3).map(|n| Member::example(n, "c")).collect());
        let mut nodes: Vec<_> = view.members().iter().map(Links::new).collect();
        nodes.iter_mut().for_each(|links| links.follow(&view));
        Self { view, nodes, now: Time::ZERO, cut: Vec::new(), got: Vec::new() }
    }

    fn send(&mut self, number: u32) {
        self.nodes[0].send(self.now, &self.view.members()[1], Batch::of(NodeId(1), number));
        self.settle();
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.nodes.iter_mut().for_each(|links| links.beat(self.now, &self.view));
            self.settle();
        }
    }

    fn settle(&mut self) {
        for from in (0..3).cycle().take(30) {
            for (to, packet) in Vec::from_iter(self.nodes[from as usize].flush(self.now, &self.view)) {
                if !self.cut.contains(&[from, to.0]) {
                    let links = &mut self.nodes[to.0 as usize];
                    let Some(packet) = links.pass_on(self.now, &self.view, NodeId(from), packet) else {
                        continue;
                    };
                    links.expect(&self.view, &packet);
                    let batch = links.receive(self.now, NodeId(from), packet).batch;
                    self.got.extend(batch.into_iter().flat_map(|batch| crate::Outbox::new(to).open(batch)));
                }
            }
        }
    }

    fn silence(&self) -> Option<u64> {
        self.nodes[0].silences(self.now).next().map(|(_, silence)| silence.as_secs())
    }
}

#[test]
fn lost_batches_come_again_once_and_in_order() {
    let mut net = Net::new();
    net.send(1);
    net.cut = vec![[0, 1]];
    net.send(2);
    net.cut.clear();
    net.send(3);
    assert_eq!(net.got, [1]);
    net.wait(3);
    assert_eq!(net.got, [1, 2, 3]);
    assert_eq!(net.silence(), None, "a peer that owes nothing is left alone");
}

#[test]
fn a_link_that_is_cut_either_way_is_relayed_until_it_heals() {
    for cut in [[0, 1], [1, 0]] {
        let mut net = Net::new();
        net.nodes[0].watch(net.now, &net.view, &[NodeId(1)].into());
        net.cut = vec![cut];
        net.send(1);
        net.wait(4);
        net.send(2);
        assert_eq!((&net.got[..], net.silence()), (&[1, 2][..], Some(0)));
        net.cut.clear();
        net.wait(1);
        net.cut = vec![[0, 2]];
        net.send(3);
        assert_eq!(net.got, [1, 2, 3]);
    }
}

#[test]
fn a_peer_is_silent_only_if_no_third_node_reaches_it() {
    let mut net = Net::new();
    net.nodes[0].watch(net.now, &net.view, &[NodeId(1)].into());
    net.cut = vec![[0, 1]];
    net.nodes[0].down(net.now, NodeId(1), true);
    net.settle();
    assert_eq!(net.nodes[0].refused(NodeId(1)), None);
    net.cut.push([2, 1]);
    net.wait(9);
    assert_eq!(net.silence(), Some(9));
}
