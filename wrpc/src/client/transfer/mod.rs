//! Calls that send or receive a file: as binary streams where the connection has them, and otherwise over HTTP.

mod returned;
mod source;

use std::{collections::BTreeMap, time::Duration};

pub(super) use returned::Outcome;
pub use returned::Returned;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use self::source::Progress;
use super::{
    Client,
    dial::Transfer,
    payload::Answer,
    rate_limited::retry_wait,
    state::{Carrier, Lane},
};
use crate::{
    Error, Result, Upload,
    protocol::{
        Codec,
        trace::{Operation, OutgoingSpan, TraceContext},
    },
    streams::Streams,
    util::Task,
};

/// How long an upload may stand still. A call's usual timeout is too short for the last bytes to leave the buffers.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

type Arguments = BTreeMap<String, Box<RawValue>>;

/// A call with an upload, a download or both.
struct Request<'a> {
    method: &'a str,
    args: Arguments,
    /// Whether a packet carries the arguments as the `body` of three parts.
    has_three_parts: bool,
    trace: TraceContext,
}

impl Client {
    /// Calls a procedure whose `#[body]` parameter is named `param`. `args` is the object of its other arguments, or `()`.
    ///
    /// It has no deadline but that of [`with_timeout`](Self::with_timeout), and is a 408 once the server has neither
    /// read nor answered for a minute. Dropping the future breaks the upload off. It is never retried.
    ///
    /// ```
    /// use serde_json::json;
    /// use wrpc::{Caller, Download, Result, Router, Upload, testing, unit};
    ///
    /// struct Text;
    ///
    /// #[unit(access = "public")]
    /// impl Text {
    ///     #[procedure]
    ///     async fn repeat(&self, times: usize, #[body] file: Upload) -> Result<Download> {
    ///         Ok(Download::bytes(file.into_bytes().await?.repeat(times.min(9))))
    ///     }
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let client = testing::connect(&Router::builder().unit(Text).build()?, Caller::named("ada")).await?;
    /// let answer: Download = client.upload("text/repeat", json!({ "times": 2 }), "file", Upload::bytes("ab")).await?;
    /// assert_eq!(answer.into_bytes().await?, "abab");
    /// # Ok(()) }
    /// ```
    pub async fn upload<T: Returned>(
        &self,
        method: &str,
        args: impl Serialize,
        param: &str,
        file: Upload,
    ) -> Result<T> {
        self.transfer(method, args, Some((param, file)), false).await
    }

    pub(crate) async fn transfer<T: Returned>(
        &self,
        method: &str,
        args: impl Serialize,
        upload: Option<(&str, Upload)>,
        has_three_parts: bool,
    ) -> Result<T> {
        let (span, trace) = OutgoingSpan::start(Operation::Call(method));
        let request = arguments(args).map(|args| Request { method, args, has_three_parts, trace });
        let outcome = async move {
            match upload {
                Some((param, upload)) => self.run_upload(&request?, param, upload).await,
                None => self.run_download(&request?).await,
            }
        };
        span.finish(Box::pin(outcome).await.and_then(|answer| T::from_outcome(Outcome(answer), method)))
    }

    async fn run_download(&self, request: &Request<'_>) -> Result<Answer> {
        let (clock, mut budget) = (&self.driver.config().clock, self.driver.config().retry_budget);
        loop {
            let outcome = clock.timeout(self.timeout(), self.send(request, None)).await;
            let outcome = outcome.unwrap_or_else(|| Err(Error::timeout()));
            let Some(wait) = outcome.as_ref().err().and_then(|error| retry_wait(error, &mut budget)) else {
                return outcome;
            };
            self.driver.sleep(wait).await;
        }
    }

    async fn run_upload(&self, request: &Request<'_>, param: &str, upload: Upload) -> Result<Answer> {
        let clock = &self.driver.config().clock;
        let deadline = self.extras.timeout.map(|timeout| clock.now().saturating_add(timeout));
        let permit = clock.timeout_at(deadline.unwrap_or(Duration::MAX), self.driver.uploads.acquire()).await;
        let _permit = permit.ok_or_else(Error::timeout)?;
        let (upload, progress) = Progress::watch(upload, clock);
        let late = async {
            match deadline {
                Some(deadline) => clock.sleep_until(deadline).await,
                None => progress.stalled(self.timeout().max(STALL_TIMEOUT)).await,
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = self.send(request, Some((param, upload))) => outcome,
            () = late => Err(Error::timeout()),
        };
        progress.failure().map_or(outcome, Err)
    }

    async fn send(&self, request: &Request<'_>, upload: Option<(&str, Upload)>) -> Result<Answer> {
        if matches!(self.driver.lane(), Lane::Normal) {
            self.driver.config().clock.timeout(self.timeout(), self.connected()).await.ok_or_else(Error::timeout)??;
        }
        let carrier = self.driver.table().carrier()?;
        let fetch = match carrier {
            Carrier::Streams(streams) => return self.send_on(&streams, request, upload).await,
            Carrier::Http(fetch) => fetch,
        };
        let transfer = Transfer {
            method: request.method.to_owned(),
            args: serde_json::to_string(&request.args).map_err(Error::internal)?,
            upload: upload.map(|(_, upload)| upload),
            meta: self.extras.meta.clone(),
            trace: request.trace.clone(),
        };
        let answer = self.driver.closing().run_until_cancelled(fetch(transfer)).await;
        answer.ok_or_else(Error::disconnected)?.map(Answer::from)
    }

    async fn send_on(
        &self,
        streams: &Streams,
        request: &Request<'_>,
        upload: Option<(&str, Upload)>,
    ) -> Result<Answer> {
        let (mut args, mut sending) = (request.args.clone(), None);
        if let Some((param, upload)) = upload {
            let mut writer = streams.announce(upload.head())?;
            args.insert(param.to_owned(), to_raw_value(writer.id()).map_err(Error::internal)?);
            let refusal = writer.refusal();
            let task = Task::spawn(async move {
                drop(writer.send(upload).await);
                // A refusal can come after the last chunk, and only a writer that is kept hears of it.
                std::future::pending::<()>().await;
            });
            sending = Some((refusal, task));
        }
        let mut answer = self.send_call(request, &args).await.map_err(|error| {
            // A 499 says only that the call has ended. After any other refusal, the call could not find its stream.
            let refusal = sending.as_ref().and_then(|(refusal, _)| refusal());
            refusal.filter(|refusal| refusal.code() != 499 && error.reason() == Some("invalid_stream")).unwrap_or(error)
        })?;
        if let Answer::Download(download) = &mut answer {
            // The download keeps the client open, and the upload going that it may be made from.
            download.hold((self.clone(), sending));
        }
        Ok(answer)
    }

    async fn send_call(&self, request: &Request<'_>, args: &Arguments) -> Result<Answer> {
        let (id, Request { method, trace, .. }) = (self.driver.next_id(), request);
        let packet = self.driver.check_size(Codec::Json.packet(match request.has_three_parts {
            true => Codec::Json.call(id, method, &BTreeMap::from([("body", args)]), &self.extras, trace)?,
            false => Codec::Json.call(id, method, args, &self.extras, trace)?,
        }))?;
        let lane = self.driver.table().open_lane();
        self.driver.call(lane, id, packet, Duration::MAX).await
    }
}

fn arguments(args: impl Serialize) -> Result<Arguments> {
    let text = serde_json::to_string(&args).map_err(Error::internal)?;
    serde_json::from_str::<Option<Arguments>>(&text).map(Option::unwrap_or_default).map_err(Error::internal)
}
