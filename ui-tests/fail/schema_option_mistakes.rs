struct Users;

#[wrpc::unit(schema = true)]
impl Users {
    #[procedure(schema(off))]
    fn add(&self, #[schemars(whith = "String")] _name: String) {}
}

fn main() {}
