//! The leases of concurrency limits, one for each call that is open.
//!
//! A node keeps its own leases in a [`Leases`] table. A store that nodes share knows only how many each node holds. So
//! taking, renewing and giving back are one operation, which can be repeated, and which corrects any that was lost.

mod memory;
mod sync;
mod table;

use std::time::Duration;

pub(super) use memory::Claims;
pub(crate) use table::{Lease, Leases};

use super::{Charge, Key, Rule};

/// What one node holds of a key's leases, and how many more it asks for. See [`Store::lease`](super::Store::lease).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), wrpc::limit::StoreError> {
/// use std::time::Duration;
/// use wrpc::limit::{Claim, Keyspace, MemoryStore, Store};
///
/// let (store, key) = (MemoryStore::new(), Keyspace::new("export").key(&[]));
/// let (mut first, second) = (Claim::new(key, 1, 5), Claim::new(key, 2, 5));
/// first.wanted = 3;
///
/// assert_eq!(store.lease(&first, Duration::ZERO).await?, 5);
/// assert_eq!(store.lease(&second, Duration::ZERO).await?, 2);
/// assert_eq!(store.lease(&second, Claim::LIFETIME).await?, 5);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// Whose leases.
    pub key: Key,
    /// Tells this node from the others.
    pub node: u64,
    /// How many leases all nodes together may hold.
    pub limit: u64,
    /// How many this node holds. They count even beyond the limit, since their calls are running.
    pub held: u64,
    /// How many more it asks for.
    pub wanted: u64,
    /// How long the first of those calls has waited, if they wait for their turn.
    pub waited: Option<Duration>,
}

impl Claim {
    /// How long a node's leases count after its latest claim.
    pub const LIFETIME: Duration = Duration::from_secs(25);

    /// How long a waiting node keeps its place after its latest claim.
    pub const PLACE_LIFETIME: Duration = Duration::from_secs(1);

    /// The claim of a node that holds nothing and wants nothing.
    pub const fn new(key: Key, node: u64, limit: u64) -> Self {
        Self { key, node, limit, held: 0, wanted: 0, waited: None }
    }

    /// How many of the wanted leases the node gets, if it has `room` for that many in all.
    fn granted(&self, room: u64) -> u64 {
        room.saturating_sub(self.held).min(self.wanted)
    }

    /// A charge on the same shard of a store.
    pub(super) fn neighbour(&self) -> Charge {
        Charge::new(self.key, Rule::new(1, Self::LIFETIME))
    }
}
