use wrpc::{__private::serde::de::DeserializeOwned, unit};

struct Store<T>(T);

#[unit]
impl<T: DeserializeOwned> Store<T> {
    #[procedure]
    fn put(&self, _value: T) {}

    #[procedure]
    fn put_all(&self, _values: std::collections::HashMap<String, Vec<T>>) {}

    #[procedure]
    fn unchecked(&self, #[garde(skip)] _value: T) {}
}

fn main() {}
