//! Block names.

use serde::{Deserialize, Serialize};

use crate::Values;

/// A position in [`Plan::families`](crate::Plan::families).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Family(pub u32);

impl Family {
    /// Stands for every family that the plan does not mention. The first segment of such a name spells its family.
    pub const OTHER: Self = Self(u32::MAX);
}

/// A family and its segments, each a natural number or a text. [`Plan::show`](crate::Plan::show) spells it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub family: Family,
    pub segments: Values,
}
