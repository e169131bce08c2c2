use wrpc::__private::serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(crate = "wrpc::__private::serde")]
struct User;

struct Users;

#[wrpc::unit(schema, emits(joined = User))]
impl Users {
    #[procedure]
    fn add(&self, _user: User) {}

    #[procedure]
    async fn find(&self) -> wrpc::Result<User> {
        Ok(User)
    }
}

fn main() {}
