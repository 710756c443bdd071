use super::*;

/// Nodes whose messages arrive at once. One that is not `up` neither hears nor speaks.
struct Network {
    now: Time,
    nodes: Vec<Membership>,
    up: Vec<bool>,
}

impl Network {
    /// Each node joins through the one before it.
    fn new(count: u64) -> Self {
        let nodes = (0..count).map(|n| Membership::new(Member::example(n, "c"))).collect();
        let mut network = Self { now: Time::ZERO, nodes, up: vec![true; count as usize] };
        let first = network.nodes[0].view().clone();
        network.nodes[0].found(Time::ZERO, first);
        for n in 1..count {
            network.nodes[n as usize].join(Time::ZERO, NodeId(n - 1));
            network.settle();
        }
        network
    }

    fn settle(&mut self) {
        for _ in 0..20 {
            for from in (0..self.nodes.len()).filter(|&n| self.up[n]) {
                for (NodeId(to), message) in self.nodes[from].flush(self.now) {
                    if self.up[to as usize] {
                        self.nodes[to as usize].heard(self.now, NodeId(from as u64));
                        self.nodes[to as usize].handle(self.now, NodeId(from as u64), message);
                    }
                }
            }
        }
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.settle();
        }
    }

    /// The members, on which all nodes that are up must agree.
    fn members(&self) -> Vec<u64> {
        let up = self.nodes.iter().zip(&self.up).filter(|(_, up)| **up);
        let mut views = up.map(|(node, _)| node.view().members().iter().map(|m| m.id.0).collect::<Vec<_>>());
        let first = views.next().unwrap();
        views.for_each(|view| assert_eq!(view, first));
        first
    }
}

#[test]
fn a_node_joins_through_any_member() {
    let mut network = Network::new(6);
    network.wait(100);
    assert_eq!(network.members(), [0, 1, 2, 3, 4, 5]);
    assert_eq!(network.nodes[5].view().era(), 0);
}

#[test]
fn the_next_oldest_takes_over_from_a_lost_keeper() {
    let mut network = Network::new(5);
    network.up[0] = false;
    network.nodes[4].link_down(NodeId(0));
    network.settle();
    assert_eq!(network.members(), [1, 2, 3, 4]);
    assert_eq!(network.nodes[3].view().departed()[0].id, NodeId(0));
}

#[test]
fn a_keeper_that_leaves_is_replaced_at_once() {
    let mut network = Network::new(3);
    network.nodes[0].leave();
    network.settle();
    network.up[0] = false;
    assert_eq!(network.members(), [1, 2]);
}

#[test]
fn a_stopped_node_is_evicted_late_and_rejoins_by_itself() {
    for stopped in 0..4 {
        let mut network = Network::new(4);
        let others: Vec<_> = (0..4).filter(|&n| n != stopped).collect();
        network.up[stopped as usize] = false;
        network.wait(40);
        assert_eq!(network.members(), [0, 1, 2, 3]);
        network.wait(20);
        assert_eq!(network.members(), others);
        network.up[stopped as usize] = true;
        network.wait(5);
        assert_eq!(network.members(), [others, vec![stopped]].concat());
    }
}

#[test]
fn a_quick_restart_is_a_loss_and_a_join() {
    for restarted in 0..3 {
        let mut network = Network::new(3);
        network.nodes[restarted as usize] =
            Membership::new(Member { boot: 2, ..Member::example(restarted, "c") });
        network.nodes[restarted as usize].join(Time::ZERO, NodeId((restarted + 2) % 3));
        network.settle();
        assert_eq!(network.members().last(), Some(&restarted));
        assert_eq!(network.nodes[restarted as usize].view().version(), (1, 3));
    }
}

#[test]
fn an_evicted_node_whose_contact_dies_asks_another() {
    let mut network = Network::new(4);
    network.up[3] = false;
    network.wait(60);
    network.nodes[3].join(network.now, NodeId(2));
    network.up = vec![true, true, false, true];
    network.nodes[0].link_down(NodeId(2));
    network.nodes[3].link_down(NodeId(2));
    network.wait(5);
    assert_eq!(network.members(), [0, 1, 3]);
}
