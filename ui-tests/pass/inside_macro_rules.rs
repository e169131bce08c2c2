use wrpc::Context;

macro_rules! counter {
    (
        $unit:ty, $name:literal, $limit:expr, $key:expr, $extra:item
        #[$attribute:meta] fn $method:ident($cx:ident: $context:ty, $param:ident: $type:ty) -> $output:ty $body:block
    ) => {
        #[wrpc::unit(client, schema, name = $name, rate_limit(limit = $limit, window = "1s", key = $key))]
        impl $unit {
            #[$attribute]
            fn $method(&self, $cx: $context, #[garde(ascii)] $param: $type) -> $output $body

            #[procedure(rate_limit(limit = 9, window = "1s", key = arg($param), cost = |$param| $param.len()))]
            fn own(&self, #[serde(default)] $param: $type) -> usize {
                $param.len()
            }

            $extra
        }
    };
}

struct Letters;

counter! {
    Letters, "count", 2 + 3, ["ip", "user"],
    #[event]
    fn passed_whole(&self) {}

    #[procedure(http = "GET /count/{text}")]
    fn letters(cx: &Context, text: &str) -> wrpc::Result<usize> {
        cx.require_session().map(|_| text.len())
    }
}

#[test]
fn every_part_may_be_a_fragment() {
    assert_eq!(crate::methods(Letters), ["count/letters", "count/own", "count/passed_whole"]);
}
