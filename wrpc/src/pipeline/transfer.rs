//! The steps that only a call with an upload or a download takes.

use bytes::Bytes;
use http::response::Parts;

use super::{Admitted, Call, Output, Pipeline, concurrency::Permit};
use crate::{
    Context, Download, Error, Result, Upload,
    call::{Args, Body},
    connection::{Cancel, Step},
    descriptor::{BodyKind, BodyParam},
};

/// What a call's context keeps of an upload that has failed.
#[derive(Clone)]
struct FailedUpload(Error);

/// Tells the handler's tasks that the caller has gone, if a download is dropped before its end.
struct Unfinished(Option<Context>);

impl Pipeline<'_> {
    /// Bounds the upload. A `Bytes` parameter is read here, like any other arguments, so that guards can check it.
    pub(super) async fn admit_upload(&self, args: &Args, param: BodyParam) -> Result<()> {
        let Some(mut upload) = args.take_upload() else { return Ok(()) };
        let cx = self.cx.clone();
        upload.admit(param.max_size, move |error| cx.insert(FailedUpload(error)))?;
        if let Some(meter) = self.ledger.meter() {
            upload.set_meter(meter);
        }
        if param.kind == BodyKind::Bytes {
            // Its sender may be slow, so later packets do not wait for it.
            self.wait_for_turn(Step::Handler).await?;
            self.pass(Step::Handler);
            let size = usize::try_from(upload.size().unwrap_or_default()).unwrap_or(usize::MAX);
            let body = Body::streaming(Bytes::new(), size, upload);
            let (bytes, reservation) = body.read_within(self.cx.connection(), usize::MAX).await?;
            upload = Upload::bytes(reservation.into_iter().fold(bytes, |bytes, counted| counted.attach_to(bytes)));
        }
        args.set_upload(upload);
        Ok(())
    }
}

impl Call<'_> {
    /// Takes the upload for the `#[body]` parameter.
    pub fn upload(&self) -> Option<Upload> {
        self.args.take_upload()
    }
}

impl Admitted<'_> {
    /// Fails a call whose upload has failed. Its handler may have ignored the error, or made a 500 of it.
    pub fn check_upload(&self) -> Result<()> {
        self.context().get().map_or(Ok(()), |FailedUpload(error)| Err(error))
    }

    /// Answers with a download, which keeps the call's permit.
    pub fn download(self, mut download: Download) -> Output {
        let (telemetry, mut unfinished) =
            (self.pipeline.member.telemetry.clone(), Unfinished(Some(self.context().clone())));
        download.on_end(move |outcome| {
            if let (Some(cx), Err(error)) = (unfinished.finish(), outcome) {
                telemetry.log(&cx, error);
            }
        });
        Output::of_download(download).holding(self.permit)
    }

    /// Answers with an HTTP response.
    pub fn respond(self, head: Parts, body: Download) -> Result<Output> {
        let cx = self.context();
        if cx.connection().is_persistent() {
            return Err(Error::refusal(400, "needs_http", "This answers with an HTTP response: call its route"));
        }
        cx.set_status(head.status);
        head.headers.iter().for_each(|(name, value)| cx.add_header(name.clone(), value.clone()));
        Ok(self.download(body.without_headers()))
    }
}

impl Output {
    /// Passes the call's permit on to its download, if it has one.
    #[inline]
    pub(super) fn holding(mut self, permit: Permit) -> Self {
        if let Some(download) = self.download_mut() {
            download.hold(permit);
        }
        self
    }
}

impl Unfinished {
    fn finish(&mut self) -> Option<Context> {
        self.0.take()
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(cx) = self.finish() {
            cx.call_state().cancel(Cancel::Disconnected);
        }
    }
}
