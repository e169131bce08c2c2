//! A room for everyone: a chat as a subscription, who is there as presence, and cursors as lossy events.

use std::{
    collections::VecDeque,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use futures_util::Stream;
use serde::Serialize;
use wrpc::{Context, Error, EventLog, PresenceEvent, Result, Tracked, unit};

const ROOM: &str = "lobby";
/// How many earlier messages a newcomer sees.
const HISTORY: usize = 30;

pub(crate) struct Lobby {
    log: EventLog<Message>,
    /// The ids of the latest messages. A newcomer starts after the first.
    recent: Mutex<VecDeque<String>>,
    guests: AtomicU32,
}

#[derive(Clone, Default, Serialize)]
struct Message {
    from: String,
    text: String,
}

#[derive(Serialize)]
pub(crate) struct Cursor {
    guest: u32,
    name: String,
    x: f32,
    y: f32,
}

#[derive(Clone, Copy)]
struct Guest(u32);

#[unit(access = "public", emits(cursor(lossy) = Cursor))]
impl Lobby {
    pub(crate) fn new() -> Self {
        let log = EventLog::new(10 * HISTORY);
        let start = log.push(Message::default());
        Self { log, recent: Mutex::new([start].into()), guests: AtomicU32::new(1) }
    }

    /// Does nothing, so that a client can time it.
    #[procedure(rate_limit(limit = 1200, window = "1m"))]
    fn ping(&self) {}

    /// Enters the room, and tells the name that the others see.
    #[procedure(rate_limit(limit = 60, window = "1m"))]
    fn join(&self, cx: &Context) -> Result<String> {
        if cx.get::<Guest>().is_none() {
            cx.connection().insert(Guest(self.guests.fetch_add(1, Relaxed)));
        }
        let name = who(cx)?.1;
        cx.track(ROOM, &name)?;
        Ok(name)
    }

    /// The names of those who are in the room, and then each change.
    #[subscription(rate_limit(limit = 60, window = "1m"), max_open = 20)]
    fn present(&self, cx: &Context) -> impl Stream<Item = PresenceEvent<String>> {
        cx.rooms().watch_presence(ROOM)
    }

    /// Says something to the room.
    #[procedure(rate_limit(limit = 10, window = "10s"))]
    fn say(&self, cx: &Context, #[garde(length(chars, min = 1, max = 280))] text: String) -> Result<()> {
        let from = who(cx)?.1;
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.push_back(self.log.push(Message { from, text }));
        if recent.len() > HISTORY + 1 {
            recent.pop_front();
        }
        Ok(())
    }

    /// The latest messages, and then each new one.
    #[subscription(rate_limit(limit = 60, window = "1m"), max_open = 20)]
    fn messages(&self, cx: &Context) -> Result<impl Stream<Item = Result<Tracked<Message>>>> {
        let recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let start = cx.last_event_id().unwrap_or(&recent[0]);
        cx.starts_after(start)?;
        self.log.after(start)
    }

    /// Moves the caller's cursor, to fractions of the board's width and height.
    #[event(rate_limit(limit = 60, window = "1s"))]
    fn point(&self, cx: &Context, x: f32, y: f32) -> Result<()> {
        let (guest, name) = who(cx)?;
        cx.others_in(ROOM).emit(Self::CURSOR, Cursor { guest, name, x: x.clamp(0.0, 1.0), y: y.clamp(0.0, 1.0) })?;
        Ok(())
    }
}

/// The caller's number and name.
fn who(cx: &Context) -> Result<(u32, String)> {
    let Guest(number) = cx.get().ok_or_else(|| Error::new(409, "Call lobby/join first"))?;
    Ok((number, cx.session().map_or_else(|| format!("guest {number}"), |session| session.user().to_owned())))
}
