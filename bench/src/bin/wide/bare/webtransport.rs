//! An echo on one stream of a wtransport session.

use tokio::io::{AsyncReadExt, BufReader};
use wrpc::client::dial;
use wtransport::{Endpoint, Identity, ServerConfig, endpoint::IncomingSession};

use super::{Call, decode};
use crate::{Result, host::LOOPBACK};

/// A length and a kind.
const HEADER: usize = 5;
const BUFFER: usize = 64 << 10;

pub(crate) async fn listen() -> Result<dial::WebTransport> {
    let identity = Identity::self_signed(["localhost"])?;
    let hash = *identity.certificate_chain().as_slice()[0].hash().as_ref();
    let config = ServerConfig::builder().with_bind_address((LOOPBACK, 0).into()).with_identity(identity).build();
    let endpoint = Endpoint::server(config)?;
    let url = format!("https://{}/api", endpoint.local_addr()?);
    tokio::spawn(async move {
        loop {
            tokio::spawn(serve(endpoint.accept().await));
        }
    });
    Ok(dial::WebTransport::pinned(url, hash))
}

async fn serve(incoming: IncomingSession) -> Result {
    let session = incoming.await?.accept().await?;
    let (mut writer, reader) = session.accept_bi().await?;
    let (mut reader, mut message, mut answers) = (BufReader::with_capacity(BUFFER, reader), Vec::new(), Vec::new());
    loop {
        message.resize(reader.read_u32().await? as usize, 0);
        let is_packet = reader.read_u8().await? == 0;
        reader.read_exact(&mut message).await?;
        if is_packet {
            let start = answers.len();
            answers.extend([0; HEADER]);
            decode::<Call>(&message)?.answer(&mut answers)?;
            let length = u32::try_from(answers.len() - start - HEADER)?;
            answers[start..][..4].copy_from_slice(&length.to_be_bytes());
        }
        if reader.buffer().is_empty() || answers.len() >= BUFFER {
            writer.write_all(&answers).await?;
            answers.clear();
        }
    }
}
