//! An echo on tungstenite.

use futures_util::{FutureExt, SinkExt, TryStreamExt};
use serde::{Serialize, de::DeserializeOwned};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::{
    Message,
    protocol::{
        WebSocketConfig,
        frame::{
            Frame,
            coding::{Data, OpCode},
        },
    },
};
use wrpc::client::dial;

use super::Call;
use crate::Result;

/// tungstenite zeroes its buffer before every read, which makes its default of 128 KiB slow for small messages.
const READ_BUFFER: usize = 16 << 10;

pub(crate) async fn listen<T: Serialize + DeserializeOwned + 'static>() -> Result<dial::WebSocket> {
    super::listen_tcp(serve::<T>).await.map(dial::WebSocket::new)
}

async fn serve<T: Serialize + DeserializeOwned>(socket: TcpStream) -> Result {
    let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER);
    let mut socket = tokio_tungstenite::accept_async_with_config(socket, Some(config)).await?;
    loop {
        let message = match socket.try_next().now_or_never() {
            Some(message) => message,
            None => {
                socket.flush().await?;
                socket.try_next().await
            }
        };
        let Some(Message::Text(call)) = message? else { return Ok(()) };
        let mut answer = Vec::with_capacity(call.len());
        serde_json::from_str::<Call<T>>(&call)?.answer(&mut answer)?;
        // As a frame, since `Message::Text` would check it for UTF-8 again.
        socket.feed(Message::Frame(Frame::message(answer, OpCode::Data(Data::Text), true))).await?;
    }
}
