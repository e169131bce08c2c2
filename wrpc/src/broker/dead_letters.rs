//! One queue as its publishers and operators see it, with its dead letters.

use super::{Message, Publisher};
use crate::Result;

pub(crate) const DEAD_REASON: &str = "x-wrpc-dead-reason";
pub(crate) const DEAD_ATTEMPTS: &str = "x-wrpc-dead-attempts";
/// How many dead letters Redis and NATS keep of one queue. Past that, a message that fails stays in its own queue.
#[cfg(any(feature = "nats", feature = "redis"))]
pub(super) const MAX_DEAD_LETTERS: i64 = 1_000_000;
const PAGE: usize = 100;

/// A queue whose dead letters can be listed, put back and discarded.
///
/// [`Publisher::queue`] gives one by its name. The [typed handle](crate::consumer#the-typed-handle) of a consumer has
/// these methods too.
///
/// Redis and NATS keep a million dead letters of a queue, and drop none. Past that, a message that fails is logged as an
/// error and stays with its consumer, which stalls until letters are put back or discarded.
///
/// ```
/// /// Gives all the mail that failed another chance.
/// async fn retry(publisher: &wrpc::broker::Publisher) -> wrpc::Result<()> {
///     let queue = publisher.queue("welcome-mail");
///     for letter in queue.dead_letters(None).await? {
///         eprintln!("It failed with {:?}", letter.reason);
///         queue.put_back(&letter.id).await?;
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Queue<'a> {
    pub(crate) publisher: &'a Publisher,
    pub(crate) name: &'a str,
}

/// A message that has failed for good.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Identifies it among the dead letters of its queue.
    pub id: String,
    /// The code, message and cause of its last error. A message at the broker's size limit has no room for them.
    pub reason: Option<String>,
    /// How often it was tried, if there was room for that.
    pub attempts: Option<u32>,
    /// The message as it was published.
    pub message: Message,
}

impl<'a> Queue<'a> {
    /// The queue's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// Lists up to 100 dead letters, oldest first, and leaves them where they are. For the next page, pass the id of the
    /// last. An id of the wrong form is a 400.
    pub async fn dead_letters(&self, after: Option<&str>) -> Result<Vec<DeadLetter>> {
        let letters = self.peek(after, PAGE + 1).await?;
        Ok(letters.filter(|letter| Some(&*letter.id) != after).take(PAGE).collect())
    }

    /// Moves a dead letter back to the queue, where it has all its attempts again. Returns `false` if there is none with
    /// this id.
    ///
    /// The letter is removed only once the queue has it. So it is never lost, but it may run twice if this fails halfway
    /// or two callers put it back at the same moment.
    pub async fn put_back(&self, id: &str) -> Result<bool> {
        let Some(letter) = self.find(id).await? else { return Ok(false) };
        let queues = self.publisher.queues_for(self.name)?;
        queues.publish(self.name, letter.message).await?;
        queues.remove(&self.dead_letter_queue(), id).await.map(|()| true)
    }

    /// Deletes a dead letter. Returns `false` if there is none with this id.
    pub async fn discard(&self, id: &str) -> Result<bool> {
        let Some(letter) = self.find(id).await? else { return Ok(false) };
        self.publisher.queues_for(self.name)?.remove(&self.dead_letter_queue(), &letter.id).await.map(|()| true)
    }

    async fn find(&self, id: &str) -> Result<Option<DeadLetter>> {
        Ok(self.peek(Some(id), 1).await?.find(|letter| letter.id == id))
    }

    async fn peek(&self, first: Option<&str>, count: usize) -> Result<impl Iterator<Item = DeadLetter> + use<>> {
        let stored = self.publisher.queues_for(self.name)?.peek(&self.dead_letter_queue(), first, count).await?;
        Ok(stored.into_iter().map(|(id, mut message)| {
            let attempts = message.take_header(DEAD_ATTEMPTS).and_then(|attempts| attempts.parse().ok());
            DeadLetter { id, reason: message.take_header(DEAD_REASON), attempts, message }
        }))
    }

    fn dead_letter_queue(&self) -> String {
        format!("{}.dlq", self.name)
    }
}
