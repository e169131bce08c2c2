//! A transport of your own: one packet a line, on a Unix socket. It is limited like any other.
//!
//! ```sh
//! cargo run -p wrpc-examples --bin unix_socket -- wrpc.sock
//! echo '{"type":"call","id":1,"method":"clock/uptime"}' | nc -NU wrpc.sock
//! ```

use std::{future::ready, io};

use futures_util::{SinkExt, StreamExt};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, BytesCodec, FramedRead, FramedWrite};
use wrpc::{
    Caller, Context, Router,
    transport::{Close, Frame, Packet, join},
    unit,
};

struct Clock;

#[unit]
impl Clock {
    #[procedure(access = "public", rate_limit(limit = 5, window = "60s"))]
    fn uptime(&self, cx: &Context) -> u64 {
        cx.clock().now().as_secs()
    }
}

async fn serve(router: Router, socket: UnixStream) -> Result<Close, Box<dyn std::error::Error + Send + Sync>> {
    // Identity: the kernel says which user is calling, so reconnecting does not make a new caller.
    let caller = Caller::named(format!("uid {}", socket.peer_cred()?.uid())).with_transport("unix");
    let link = router.connect(caller).await?;

    // Framing: lines in, lines out.
    let (reader, writer) = socket.into_split();
    let lines = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), router.bounds().message_bytes);
    let incoming = FramedRead::new(reader, lines).map(|line| match line {
        Ok(line) => Frame::Message(line),
        Err(AnyDelimiterCodecError::MaxChunkLengthExceeded) => Frame::Closed(Close::TooLarge),
        Err(AnyDelimiterCodecError::Io(_)) => Frame::Closed(Close::Gone),
    });
    let as_line = |packet: Packet| ready(io::Result::Ok(bytes::Bytes::from([packet.as_bytes(), b"\n"].concat())));
    let outgoing = FramedWrite::new(writer, BytesCodec::new()).with(as_line);

    Ok(link.run(&mut join(incoming, outgoing)).await)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let router = Router::builder().unit(Clock).build()?;
    let path = std::env::args().nth(1).ok_or("usage: unix_socket PATH")?;
    let listener = UnixListener::bind(&path)?;
    println!("Listening on {path}");
    loop {
        let (socket, _) = listener.accept().await?;
        tokio::spawn(serve(router.clone(), socket));
    }
}
