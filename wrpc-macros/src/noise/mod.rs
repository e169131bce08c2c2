//! Whatever an attribute holds, the macro answers with code or with errors, and never panics.

mod checks;

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use self::checks::{gives_code, takes_only_a_sound_route};

const KEYS: &str = "name version rename_all emits three_part_args crate access role http status timeout queue blocking \
    cross_site_session cross_site_form \
    abort_on_cancel meta hooks on_error rate_limit limit window key cost burst algorithm ban ban_for count penalty \
    shadow off arg header with max_open concurrency size answer lossy client guard exempt limit_with \
    concurrency_limit wait";
const VALUES: &str = r#"0 1 -1 2.5 1e99 7u8 99999999999999999999999 true 'c' b"x" "" "é" "a/b" "60s" "0s" "9999999999y"
    "ip" "user" "public" "failures" "token_bucket" "camelCase" id r#type self a::b f(id) f(&id) f(id.0,A,1) Vec<u8> [] () |id|id.len() |"#;

fn words(text: &'static str) -> impl Strategy<Value = String> {
    select(text.split_whitespace().map(String::from).collect::<Vec<_>>())
}

fn options() -> impl Strategy<Value = String> {
    let plain = prop_oneof![
        1 => words(KEYS),
        1 => words(VALUES),
        6 => (words(KEYS), words(VALUES)).prop_map(|(key, value)| format!("{key} = {value}")),
        2 => Just(r#"limit = 5, window = "1s""#.to_owned()),
    ];
    let option = plain.prop_recursive(3, 12, 4, |inner| {
        let list = vec(inner, 0..4).prop_map(|options| options.join(", "));
        prop_oneof![
            (words("rate_limit rate_limit concurrency_limit emits meta hooks queue arg header"), list.clone())
                .prop_map(|(key, list)| format!("{key}({list})")),
            (words(KEYS), list.clone()).prop_map(|(key, list)| format!("{key}({list})")),
            list.prop_map(|list| format!("key = [{list}]")),
        ]
    });
    vec(option, 0..3).prop_map(|options| options.join(", "))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_options_give_code(of_unit in options(), of_member in options(), kind in words("procedure subscription event")) {
        let method = format!("#[{kind}({of_member})] fn find(&self, id: String) -> u8");
        gives_code(of_unit.parse().unwrap(), &method);
    }

    #[test]
    fn a_route_is_taken_only_if_its_parameter_fills_a_segment(path in r"(/|/|/a|/\{id\}|/:id|[{}*:?.é %]|id){0,6}") {
        takes_only_a_sound_route(&path);
    }
}
