//! Certificates, their renewal, and what is announced.

use serde_json::json;
use wrpc::{
    Server, Tls,
    client::dial::{self, Dial, Options},
};

use super::{pass, router};
use crate::support::{
    eventually, soon,
    webtransport::{Host, bind, serve, start},
};

type Pair = rcgen::CertifiedKey<rcgen::KeyPair>;

fn pair() -> Pair {
    rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap()
}

async fn presents(host: &Host, pair: &Pair) -> bool {
    let mut options = Options::default();
    options.roots.push(pair.cert.der().to_vec());
    soon(host.dialer().dial(&options)).await.is_ok()
}

#[tokio::test]
async fn a_self_signed_certificate_is_renewed_and_announced_while_sessions_go_on() {
    let router = router();
    let host = serve(&router).await;
    assert_eq!(host.announced().await["url"], host.url());
    let (first, mut session) = (host.hash().await, host.session().await);
    session.ping().await;

    pass(&router, 5 * 86_400);
    session.ping().await;
    assert_eq!(host.hash().await, first);
    pass(&router, 86_400);
    eventually(async || host.hash().await != first).await;

    session.ping().await;
    host.session().await.ping().await;
    let stale = soon(dial::WebTransport::pinned(host.url(), first).dial(&Options::default())).await;
    assert_eq!(stale.unwrap_err().reason(), Some("unreachable"));
}

#[tokio::test]
async fn replaced_files_are_taken_up_once_they_match() {
    let (router, directory, first, second) = (router(), tempfile::tempdir().unwrap(), pair(), pair());
    let (chain, key) = (directory.path().join("chain.pem"), directory.path().join("key.pem"));
    assert!(bind().await.pem_files(&chain, &key).unwrap_err().to_string().contains("chain.pem"));
    std::fs::write(&chain, first.cert.pem()).unwrap();
    std::fs::write(&key, first.signing_key.serialize_pem()).unwrap();
    let host = start(Server::new(router.clone()), bind().await.pem_files(&chain, &key).unwrap()).await;

    std::fs::write(&chain, second.cert.pem()).unwrap();
    pass(&router, 60);
    assert!(presents(&host, &first).await && !presents(&host, &second).await);

    std::fs::write(&key, second.signing_key.serialize_pem()).unwrap();
    pass(&router, 60);
    eventually(async || presents(&host, &second).await).await;
}

#[tokio::test]
async fn a_given_certificate_is_announced_without_a_hash() {
    let pair = pair();
    let tls = Tls::from_pem(pair.cert.pem(), pair.signing_key.serialize_pem()).unwrap();
    let host = start(Server::new(router()), bind().await.tls(tls).unwrap()).await;
    assert_eq!(host.announced().await, json!({"port": host.address.port(), "path": "/api"}));
    assert!(presents(&host, &pair).await);
}
