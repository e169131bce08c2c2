//! How many of one member's handlers run at once on this node: `queue(..)` for procedures, and `max_open` for
//! subscriptions. Also gives back the leases of a call's concurrency limits.

use std::{mem, pin::pin, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all, poll_immediate},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Output, Pipeline};
use crate::{
    Context, Error, Result, ResultExt,
    bounds::{CallerKey, bound},
    call::Disposition,
    descriptor::{Access, Descriptor},
    limit::{Keyspace, Lease, Leases, OnStoreError, Part},
};

pub(super) enum Concurrency {
    Unlimited,
    /// Calls wait for a permit, first come first served.
    Queue {
        running: Arc<Semaphore>,
        waiting: Semaphore,
        timeout: Duration,
    },
    /// Each caller has `max` leases on this node, and is refused beyond them.
    PerCaller {
        leases: Leases,
        space: Keyspace,
        max: u64,
        by_user: bool,
    },
}

/// Lets a handler run until it is dropped.
#[expect(dead_code, reason = "they are held for their `Drop`")]
pub(super) enum Permit {
    Unlimited,
    Queue(OwnedSemaphorePermit),
    PerCaller(Box<Lease>),
}

impl Concurrency {
    pub(super) fn new(member: &Descriptor) -> Self {
        let permits = |count: usize| Semaphore::new(count.min(Semaphore::MAX_PERMITS));
        match (member.queue(), member.max_open()) {
            (Some(queue), _) => Self::Queue {
                running: Arc::new(permits(queue.concurrency)),
                waiting: permits(queue.size),
                timeout: queue.timeout.unwrap_or(Duration::MAX),
            },
            // A public member counts by address even for users, who could otherwise double their share by signing out.
            (_, Some(max)) => Self::PerCaller {
                leases: Leases::default(),
                space: Keyspace::new(member.method()),
                max: max as u64,
                by_user: member.access() == Access::Session,
            },
            _ => Self::Unlimited,
        }
    }

    /// Takes a permit. `on_queued` runs if the call has to wait for one.
    pub(super) async fn acquire(&self, cx: &Context, on_queued: impl FnOnce()) -> Result<Permit> {
        let refuse = |disposition, error| {
            cx.mark(disposition);
            error
        };
        match self {
            Self::Unlimited => Ok(Permit::Unlimited),
            Self::PerCaller { leases, space, max, by_user } => {
                let key = match (cx.session().filter(|_| *by_user), cx.caller().into()) {
                    (Some(session), _) => space.key(&[Part::Bytes("user", session.user().as_bytes())]),
                    (None, CallerKey::Host(address)) => space.key(&[Part::Address(address)]),
                    (None, CallerKey::Name(name)) => space.key(&[Part::Bytes("name", name.as_bytes())]),
                };
                let lease = Box::new(leases.prepare(key));
                match lease.request(*max, OnStoreError::Local, None).await {
                    Ok(Some(_)) => Ok(Permit::PerCaller(lease)),
                    _ => Err(refuse(Disposition::Refused, bound::MAX_OPEN.refuse())),
                }
            }
            Self::Queue { running, waiting, timeout } => {
                if let Ok(permit) = Arc::clone(running).try_acquire_owned() {
                    return Ok(Permit::Queue(permit));
                }
                let full = |_| refuse(Disposition::Shed, bound::QUEUE_SIZE.refuse());
                let (_waiting, mut permit) =
                    (waiting.try_acquire().map_err(full)?, pin!(Arc::clone(running).acquire_owned()));
                // The first poll takes the call's place in the semaphore's queue.
                if let Some(permit) = poll_immediate(&mut permit).await {
                    return permit.map(Permit::Queue).or_internal();
                }
                on_queued();
                let late = || {
                    refuse(Disposition::Shed, Error::refusal(408, "queue_timeout", "The call timed out in the queue"))
                };
                cx.clock().timeout(*timeout, permit).await.ok_or_else(late)?.map(Permit::Queue).or_internal()
            }
        }
    }
}

impl Pipeline<'_> {
    /// Gives the call's leases back, or passes them on to its download. The answer waits for the future, so that the
    /// caller's next call finds them free on any node.
    pub(super) fn release_leases(&self, outcome: &mut Result<Output>) -> BoxFuture<'static, ()> {
        let mut leases = self.ledger.take_leases();
        if let Some(download) = outcome.as_mut().ok().and_then(Output::download_mut) {
            download.hold(mem::take(&mut leases));
        }
        join_all(leases.into_iter().map(Lease::release)).map(drop).boxed()
    }
}
