//! Rest: most packets only pass through a site, ping it or bring it copies of receipts. The flush after those has
//! nothing to do but send, and need not look at the jobs or the other parts.

use ride_overlay::Time;

use crate::Site;

#[derive(Default)]
pub(crate) struct Rest {
    /// When the parts next have something to do, unless something has stirred them since their last flush.
    until: Option<Time>,
}

impl Rest {
    pub fn begin(&mut self, until: Option<Time>) {
        self.until = until;
    }

    pub fn stir(&mut self) {
        self.until = None;
    }
}

impl Site {
    /// When its rest ends, if it goes on. A voter, a transient node and one in any trouble must see to every packet.
    pub(crate) fn rests_until(&self, now: Time) -> Option<Time> {
        self.rest.until.filter(|&until| {
            now < until
                && self.council.is_none()
                && self.leave.is_none()
                && !self.core.outbox.has_local()
                && self.core.has_lease
                && !self.core.config.me.is_transient()
                && self.core.congested == self.is_congested()
                && self.watch.is_calm(now)
        })
    }
}
