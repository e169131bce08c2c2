struct Users;

#[wrpc::unit]
impl Users {}

fn main() {
    let _ = wrpc::schema::Api::new("Users", "1").unit::<Users>();
}
