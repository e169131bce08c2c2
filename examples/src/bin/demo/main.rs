//! The demo: a sign-in that allows five attempts a minute, however they arrive.

mod auth;

use wrpc::{Router, Server};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let router = Router::builder().unit(auth::Auth).build()?;
    let listener = wrpc_examples::listen().await?;

    print_members(&router);
    let address = listener.local_addr()?;
    println!("\nSign in as {} with \"{}\". Or get it wrong six times:\n", auth::USER, auth::PASSWORD);
    println!("  curl -i http://{address}/api/login -d user=ada -d password=guess\n");

    Server::new(router).serve(listener).await?;
    Ok(())
}

fn print_members(router: &Router) {
    println!("\n  {:<22}{:<20}LIMITS", "METHOD", "ROUTE");
    for (unit, member) in router.members().filter(|(unit, _)| unit.key() != "system") {
        let route = member.route().map(|route| format!("{} /api{}", route.verb, route.path));
        let limits: Vec<String> = unit.limits().iter().chain(member.limits()).map(ToString::to_string).collect();
        println!("  {:<22}{:<20}{}", member.method(), route.unwrap_or_default(), limits.join("; "));
    }
}
