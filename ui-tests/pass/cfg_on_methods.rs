struct Files;

#[wrpc::unit(client, schema)]
impl Files {
    #[cfg(not(test))]
    #[procedure(http = "GET /files", rate_limit(limit = MISSING, window = "1s"))]
    fn list(&self) -> Missing {}

    #[cfg(test)]
    #[procedure(http = "GET /files")]
    fn list(&self) {}

    #[procedure(name = "open")]
    #[cfg(not(test))]
    fn open_for_real(&self) {}

    #[procedure(name = "open")]
    #[cfg(test)]
    fn open_for_show(&self) {}
}

#[test]
fn members_that_exclude_each_other_may_share_a_name_and_a_route() {
    assert_eq!(crate::methods(Files), ["files/list", "files/open"]);
}
