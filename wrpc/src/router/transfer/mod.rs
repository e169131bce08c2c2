//! Uploads and downloads in the terms of HTTP.

mod download;
mod form;
mod upload;

pub(crate) use self::download::select;
pub(super) use self::{download::answer, upload::arguments};
