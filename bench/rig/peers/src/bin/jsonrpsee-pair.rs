//! jsonrpsee's client against jsonrpsee's server, measured as `client-load` measures ours.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use jsonrpsee::{
    core::{client::ClientT, traits::ToRpcParams},
    ws_client::{WsClient, WsClientBuilder},
};
use peers::Echo;
use serde_json::value::{RawValue, to_raw_value};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const IN_FLIGHT: usize = 64;

struct Params(Arc<Echo>);

impl ToRpcParams for Params {
    fn to_rpc_params(self) -> serde_json::Result<Option<Box<RawValue>>> {
        to_raw_value(&*self.0).map(Some)
    }
}

async fn call_until(end: Instant, client: Arc<WsClient>, payload: Arc<Echo>) -> Result<u64> {
    let mut calls = 0;
    while Instant::now() < end {
        if client.request::<Echo, _>("bench/echo", Params(Arc::clone(&payload))).await? != *payload {
            return Err("an answer differs from what was sent".into());
        }
        calls += 1;
    }
    Ok(calls)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let [url, payload, seconds] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: jsonrpsee-pair URL PAYLOAD SECONDS".into());
    };
    let client = Arc::new(WsClientBuilder::new().build(url).await?);
    let payload = Arc::new(serde_json::from_str::<Echo>(payload)?);
    let measure = async |duration: Duration| -> Result<f64> {
        let start = Instant::now();
        let caller = |_| tokio::spawn(call_until(start + duration, Arc::clone(&client), Arc::clone(&payload)));
        let calls: Result<u64> = try_join_all((0..IN_FLIGHT).map(caller)).await?.into_iter().sum();
        Ok(calls? as f64 / start.elapsed().as_secs_f64())
    };
    measure(Duration::from_secs(1)).await?;
    println!("{:.0} calls/s", measure(Duration::from_secs(seconds.parse()?)).await?);
    Ok(())
}
