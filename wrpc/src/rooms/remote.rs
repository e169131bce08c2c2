//! Events that cross between nodes.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{ConnectionId, Registry, audience::Group};
use crate::{
    cluster::{Topic, TopicHandler},
    protocol::{Capabilities, Encodings, Packet},
};

/// The header of an event on the backplane. The body is the packet as JSON text, which every client reads.
#[derive(Serialize, Deserialize)]
struct Head<'a> {
    to: Cow<'a, [Group<'a>]>,
    except: Cow<'a, [ConnectionId]>,
    lossy: bool,
}

impl Registry {
    pub(super) fn forward(&self, groups: &[Group<'_>], except: &[ConnectionId], event: &Encodings) {
        let Some(relay) = &self.relay else { return };
        if !matches!(groups, [Group::Connection(id)] if self.membership.read().has(*id))
            && let Some(event) = event.for_reader(|| Capabilities::NONE)
        {
            let head = Head { to: groups.into(), except: except.into(), lossy: event.is_lossy() };
            relay.send(Topic::Event, &head, event.as_bytes());
        }
    }
}

impl TopicHandler for Registry {
    fn handle(&self, head: &[u8], body: &[u8]) -> Option<()> {
        let Head { to, except, lossy } = serde_json::from_slice(head).ok()?;
        str::from_utf8(body).ok()?;
        // Without the copy, one event that waits for a slow reader would keep its whole batch in memory.
        self.deliver(&to, &except, &Encodings::new(Packet::new(Bytes::copy_from_slice(body)).with_lossy(lossy)));
        Some(())
    }
}
