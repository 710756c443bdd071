//! Links and clocks. Each direction of a link delivers its packets in order. Block bytes queue on a lane of
//! their own, so that they never delay a packet.

use std::time::Duration;

use fastrand::Rng;
use ride_overlay::Time;
use rustc_hash::FxHashMap;

use crate::Wires;

pub struct Links {
    wires: Wires,
    clusters: Vec<usize>,
    directions: FxHashMap<(usize, usize), Direction>,
    rng: Rng,
}

struct Direction {
    delay: Duration,
    bytes_per_second: u64,
    /// When the last packet, and the last block, will have left.
    packets_sent: Duration,
    blocks_sent: Duration,
    last_arrival: Duration,
}

/// When a packet will have left, and when it arrives.
pub struct Passage {
    pub sent: Duration,
    pub arrives: Duration,
}

impl Links {
    pub fn new(wires: Wires, clusters: Vec<usize>, rng: Rng) -> Self {
        Self { wires, clusters, directions: FxHashMap::default(), rng }
    }

    pub fn carry_packet(&mut self, now: Duration, from: usize, to: usize, bytes: u64) -> Passage {
        let stalled = self.rng.u32(0..1000) < self.wires.stalls;
        let stall = if stalled { spread(&mut self.rng, self.wires.stall) } else { Duration::ZERO };
        let jitter = spread(&mut self.rng, self.wires.near);
        let link = self.direction(from, to);
        link.packets_sent = link.packets_sent.max(now) + link.time_for(bytes);
        link.last_arrival = link.last_arrival.max(link.packets_sent + link.delay + jitter + stall);
        Passage { sent: link.packets_sent, arrives: link.last_arrival }
    }

    /// When a block that `to` asks for now has arrived whole.
    pub fn carry_block(&mut self, now: Duration, from: usize, to: usize, bytes: u64) -> Duration {
        let link = self.direction(from, to);
        link.blocks_sent = link.blocks_sent.max(now + link.delay) + link.time_for(bytes);
        link.blocks_sent + link.delay
    }

    pub fn round_trip(&mut self, a: usize, b: usize) -> Duration {
        self.direction(a, b).delay + self.direction(b, a).delay
    }

    fn direction(&mut self, from: usize, to: usize) -> &mut Direction {
        self.directions.entry((from, to)).or_insert_with(|| {
            let near = self.clusters[from] == self.clusters[to];
            let least = if near { self.wires.near } else { self.wires.far };
            Direction {
                delay: least + spread(&mut self.rng, least * 2),
                bytes_per_second: self.wires.bytes_per_second / if near { 1 } else { 4 },
                packets_sent: Duration::ZERO,
                blocks_sent: Duration::ZERO,
                last_arrival: Duration::ZERO,
            }
        })
    }
}

impl Direction {
    fn time_for(&self, bytes: u64) -> Duration {
        let nanos = u128::from(bytes) * 1_000_000_000 / u128::from(self.bytes_per_second.max(1));
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }
}

/// A time from zero to `most`.
pub fn spread(rng: &mut Rng, most: Duration) -> Duration {
    Duration::from_nanos(rng.u64(0..=most.as_nanos() as u64))
}

/// A node's monotonic clock: it starts anywhere within a day, and runs up to a thousandth fast or slow.
pub struct Clock {
    offset: Duration,
    /// Its ticks in a million of the world's.
    rate: u128,
}

const MILLION: u128 = 1_000_000;

impl Default for Clock {
    fn default() -> Self {
        Self { offset: Duration::ZERO, rate: MILLION }
    }
}

impl Clock {
    pub fn new(rng: &mut Rng) -> Self {
        let offset = if rng.bool() { Duration::ZERO } else { spread(rng, Duration::from_secs(86_400)) };
        Self { offset, rate: rng.u128(MILLION - 1000..=MILLION + 1000) }
    }

    pub fn read(&self, now: Duration) -> Time {
        self.offset + Duration::from_nanos_u128(now.as_nanos() * self.rate / MILLION)
    }

    /// The world's first time at which the clock has reached `time`.
    pub fn reaches(&self, time: Time) -> Duration {
        let nanos = (time.saturating_sub(self.offset).as_nanos() * MILLION).div_ceil(self.rate);
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scenario;

    #[test]
    fn a_stalled_packet_holds_back_those_behind_it() {
        let wires = Wires { stalls: 200, stall: Duration::from_secs(1), ..Scenario::new(0, 1, 1, 1).wires };
        let mut links = Links::new(wires, vec![0, 1], Rng::with_seed(1));
        let arrivals: Vec<_> =
            (0..100).map(|n| links.carry_packet(Duration::from_micros(n), 0, 1, 100).arrives).collect();
        assert!(arrivals.is_sorted());
        assert!(arrivals[99] > Duration::from_millis(100));
    }

    #[test]
    fn a_timer_fires_neither_early_nor_late() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..100 {
            let clock = Clock::new(&mut rng);
            let deadline = clock.read(Duration::from_secs(5)) + spread(&mut rng, Duration::from_secs(1));
            let at = clock.reaches(deadline);
            assert!(clock.read(at) >= deadline && clock.read(at - Duration::from_nanos(1)) < deadline);
        }
    }
}
