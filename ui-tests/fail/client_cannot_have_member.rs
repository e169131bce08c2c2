use wrpc::__private::serde;

struct Store<T>(T);

#[wrpc::unit(client, emits(change = u64))]
impl<T: serde::Serialize + serde::de::DeserializeOwned + Clone> Store<T> {
    #[procedure]
    fn get(&self) -> wrpc::Result<T> {
        Ok(self.0.clone())
    }

    #[procedure]
    fn put(&self, #[garde(skip)] _value: T) {}

    #[event]
    fn on_change(&self) {}

    #[subscription]
    fn watch(&self) -> wrpc::Result<impl Numbers> {
        wrpc::EventLog::<u64>::new(1).after("")
    }
}

trait Numbers: wrpc::Stream<Item = wrpc::Result<wrpc::Tracked<u64>>> {}

impl<S: wrpc::Stream<Item = wrpc::Result<wrpc::Tracked<u64>>>> Numbers for S {}

fn main() {}
