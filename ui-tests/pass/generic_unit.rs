trait Backend {
    const LIMIT: u32;

    fn read(&self) -> impl Future<Output = String> + Send;
}

struct Memory;

impl Backend for Memory {
    const LIMIT: u32 = 5;

    async fn read(&self) -> String {
        String::new()
    }
}

struct Store<'a, B, const SHARDS: u32>(&'a B);

#[wrpc::unit(emits(changed = String), rate_limit(limit = SHARDS, window = "1s"))]
impl<'a, B, const SHARDS: u32> Store<'a, B, SHARDS>
where
    B: Backend,
{
    const DOUBLE: u32 = 2 * B::LIMIT;

    #[procedure(rate_limit(limit = Self::DOUBLE, window = "1s"))]
    async fn read(&self) -> String {
        self.backend().read().await
    }

    #[procedure(blocking, rate_limit(limit = B::LIMIT, window = "1s"))]
    fn name(&self) -> &'static str {
        Self::CHANGED.name()
    }

    fn backend(&self) -> &'a B {
        self.0
    }
}

#[test]
fn a_unit_may_have_every_kind_of_generic_parameter() {
    assert_eq!(crate::methods(Store::<_, 4>(&Memory)), ["store/read", "store/name"]);
}
