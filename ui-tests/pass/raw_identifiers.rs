#[expect(non_camel_case_types)]
struct r#mod;

#[wrpc::unit(client, schema, emits(r#loop = u8), meta(r#type = "keyword"))]
impl r#mod {
    #[procedure(http = "GET /match/{type}", rate_limit(limit = 1, window = "1s", key = arg(r#type)))]
    fn r#match(&self, r#type: u8, #[garde(matches(r#type))] r#in: u8) -> bool {
        r#type == r#in
    }
}

#[test]
fn the_prefix_is_no_part_of_a_name() {
    assert_eq!(crate::methods(r#mod), ["mod/match"]);
    assert_eq!(r#mod::LOOP.name(), "mod/loop");
}
