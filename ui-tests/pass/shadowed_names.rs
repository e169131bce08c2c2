#![expect(dead_code, reason = "these are here to be picked up by mistake")]

struct Box;
struct Option;
struct Result;
struct Some;
struct Ok;
struct Err;
mod core {}
mod serde {}

/// Has the names of methods that generated code calls on other types.
trait Meddling: Sized {
    fn kind(self) {}
    fn reply(self) {}
    fn value(self) {}
    fn validate(self) {}
}

impl<T> Meddling for T {}

struct Crowded;

#[wrpc::unit(client, schema)]
impl Crowded {
    #[procedure]
    fn dispatch(&self, unit: u8, call: u8, value: (u8,), #[garde(range(min = 1))] report: u8) -> wrpc::Result<u8> {
        wrpc::Result::Ok(unit + call + value.0 + report)
    }

    #[subscription]
    fn feed(&self) -> wrpc::Result<std::boxed::Box<dyn wrpc::Stream<Item = u8> + Send + Unpin>> {
        wrpc::Result::Err(wrpc::Error::new(404, "None"))
    }
}

#[test]
fn a_users_names_do_not_reach_generated_code() {
    assert_eq!(crate::methods(Crowded), ["crowded/dispatch", "crowded/feed"]);
}
