//! The demo: a sign-in that allows five attempts a minute, however they arrive.

mod auth;
mod lobby;
mod page;

use wrpc::{
    Router, Server, WebTransport, policy,
    transport::webrtc::{PeerHost, Signaling},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let router = Router::builder()
        .unit(auth::Auth)
        .unit(lobby::Lobby::new())
        .unit(Signaling::host_only().public())
        .default_limit(policy!(name = "default", limit = 300, window = "1m"))
        .console(auth::OPERATOR)
        .build()?;
    let listener = wrpc_examples::listen().await?;
    let address = listener.local_addr()?;
    // An open page's content security policy names this UDP port, so it must be the same after a restart.
    let webtransport = WebTransport::bind(address).await?;
    PeerHost::bind((address.ip(), 0))?.serve(&router)?;

    print_members(&router);
    println!("\nOpen http://{address} to try HTTP, WebSocket, SSE, WebTransport and WebRTC.");
    println!("Sign in as {} with \"{}\". Or get it wrong six times:\n", auth::USER, auth::PASSWORD);
    println!("  curl -i http://{address}/api/login -d user=ada -d password=guess\n");

    println!("Once you have signed in over HTTP, the limiter's console is at http://{address}/api/console\n");

    let page = page::routes(address.port());
    Server::new(router).routes(page).webtransport(webtransport).serve(listener).await?;
    Ok(())
}

fn print_members(router: &Router) {
    println!("\n  {:<22}{:<20}LIMITS", "METHOD", "ROUTE");
    for (unit, member) in router.members().filter(|(unit, _)| !["console", "signaling", "system"].contains(&unit.key()))
    {
        let route = member.route().map(|route| format!("{} /api{}", route.verb, route.path));
        let limits: Vec<String> = unit.limits().iter().chain(member.limits()).map(ToString::to_string).collect();
        println!("  {:<22}{:<20}{}", member.method(), route.unwrap_or_default(), limits.join("; "));
    }
}
