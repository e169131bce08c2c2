//! The least that answers `bench/echo` on each transport's library: no routing, limits, bounds or refusals.
//!
//! They speak wRPC's framing, so that the same dialer can load both sides, and gather their writes as wrpc does.

pub(crate) mod port;
pub(crate) mod sse;
pub(crate) mod webrtc;
pub(crate) mod websocket;
pub(crate) mod webtransport;

use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use wrpc_bench::Payload;

use crate::{Result, host::LOOPBACK};

#[derive(Deserialize)]
struct Call<T = Payload> {
    id: u64,
    args: T,
}

#[derive(Serialize)]
struct Callback<T> {
    r#type: &'static str,
    id: u64,
    result: T,
}

impl<T: Serialize> Call<T> {
    fn answer(self, output: &mut Vec<u8>) -> Result {
        Ok(serde_json::to_writer(output, &Callback { r#type: "callback", id: self.id, result: self.args })?)
    }
}

/// Checks the text once, which is quicker than serde_json's check of each string.
fn decode<'a, T: Deserialize<'a>>(message: &'a [u8]) -> Result<T> {
    Ok(serde_json::from_str(str::from_utf8(message)?)?)
}

fn answer(message: &[u8]) -> Result<Vec<u8>> {
    let mut output = Vec::with_capacity(message.len());
    decode::<Call>(message)?.answer(&mut output)?;
    Ok(output)
}

/// Serves each socket in a task of its own, and gives the base URL.
async fn listen_tcp<F: Future<Output = Result> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> Result<String> {
    let listener = TcpListener::bind((LOOPBACK, 0)).await?;
    let url = format!("http://{}/api", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await
            && socket.set_nodelay(true).is_ok()
        {
            tokio::spawn(serve(socket));
        }
    });
    Ok(url)
}
