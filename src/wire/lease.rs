//! How long a node, or a guard that follows the feed, may answer from memory.

use std::time::{Duration, Instant, SystemTime};

/// The same in every release, because nodes, commands and guards of different releases work together.
pub const LEASE: Duration = Duration::from_millis(250);
/// The margin covers clocks that run at different speeds.
#[cfg(feature = "server")]
pub const REVOCATION_WAIT: Duration = Duration::from_millis(275);
/// Well within that margin, so that a revocation which a view has missed is still waiting.
#[cfg(feature = "server")]
const VIEW_IS_CURRENT_FOR: Duration = Duration::from_millis(5);

/// Both clocks, since the monotonic one stops during suspend and the other can be set back.
#[derive(Clone, Copy)]
pub struct Moment {
    pub(crate) monotonic: Instant,
    pub(crate) wall: SystemTime,
}

impl Moment {
    pub fn now() -> Self {
        Self { monotonic: Instant::now(), wall: SystemTime::now() }
    }

    pub fn age(self) -> Duration {
        self.until(Self::now())
    }

    /// Zero if `later` is not.
    pub(crate) fn until(self, later: Self) -> Duration {
        let monotonic = later.monotonic.saturating_duration_since(self.monotonic);
        monotonic.max(later.wall.duration_since(self.wall).unwrap_or_default())
    }
}

#[cfg(feature = "server")]
impl Moment {
    pub(crate) fn is_after(self, other: Self) -> bool {
        self.monotonic > other.monotonic
    }

    /// Whether no revocation that a view of this moment missed can have returned yet.
    pub fn is_current(self) -> bool {
        self.age() < VIEW_IS_CURRENT_FOR
    }
}
