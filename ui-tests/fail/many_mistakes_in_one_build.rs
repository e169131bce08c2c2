use wrpc::unit;

struct Profile;

struct Auth;

#[unit(versoin = 2, emits(signed_in = String))]
impl Auth {
    #[procedure(access = "everyone", rate_limit(limit = 0, window = "60"), http = "GET /users/{id}")]
    fn login(&self) -> Profile {
        Profile
    }

    #[procedure]
    fn logout(&mut self) {}
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
    Auth.login();
    Auth.logout();
    Auth::SIGNED_IN.name();
}
