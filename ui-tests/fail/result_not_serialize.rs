use wrpc::unit;

struct Profile;

struct Auth;

#[unit]
impl Auth {
    #[procedure]
    async fn login(&self) -> Profile {
        Profile
    }

    #[procedure]
    async fn refresh(&self) -> wrpc::Result<Profile> {
        Ok(Profile)
    }
}

fn main() {
    let _ = wrpc::Router::builder().unit(Auth);
}
