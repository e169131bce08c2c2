use std::{collections::HashSet, time::Duration};

use wrpc::limit::{Algorithm, Keyspace, Part, Rule};

use super::MINUTE;

fn address(text: &str) -> Part<'static> {
    Part::Address(text.parse().unwrap())
}

#[test]
fn no_value_poses_as_another() {
    let all: [&[Part]; 14] = [
        &[],
        &[address("0.0.0.0")],
        &[address("::")],
        &[Part::Connection(0)],
        &[address("0.0.0.1")],
        &[address("0:0:0:1::")],
        &[address("::1")],
        &[Part::Connection(1)],
        &[Part::Bytes("header", &[0, 0, 0, 1])],
        &[Part::Bytes("user", b"ab")],
        &[Part::Bytes("usera", b"b")],
        &[Part::Bytes("user", b"ab"), Part::Bytes("user", b"")],
        &[Part::Bytes("user", b"a"), Part::Bytes("user", b"b")],
        &[Part::Bytes("user", b"b"), Part::Bytes("user", b"a")],
    ];
    // These two names look the same in Redis.
    let keys = ["a b", "a:b"].into_iter().flat_map(|name| all.map(|parts| Keyspace::new(name).key(parts).to_string()));
    assert_eq!(keys.collect::<HashSet<_>>().len(), 2 * all.len());
}

#[test]
fn a_mapped_address_is_its_ipv4_address() {
    let (space, user) = (Keyspace::new("login"), Part::Bytes("user", b"ada"));
    let (plain, mapped) = (address("192.0.2.1"), address("::ffff:192.0.2.1"));
    assert_eq!(space.key(&[plain]), space.key(&[mapped]));
    assert_eq!(space.key(&[plain, user]), space.key(&[mapped, user]));
}

/// Nodes of different releases share these names. A change needs a new format version.
#[test]
fn names_are_stable() {
    let space = Keyspace::new("auth/login");
    assert_eq!(
        space.key(&[address("192.0.2.7")]).to_string(),
        "auth/login:daf4ad5e967ef0f0:{a623d44d18fcb0e9041c4c1c}"
    );
    assert_eq!(
        space.key(&[Part::Bytes("user", b"ada")]).to_string(),
        "auth/login:daf4ad5e967ef0f0:{165a4bc37cade2d8b54efd1d}"
    );
}

#[test]
fn a_long_or_odd_name_stays_a_short_label() {
    let key = Keyspace::new(&"{é} ".repeat(100)).key(&[]).to_string();
    assert!(key.starts_with(&format!("{}:", "_".repeat(32))), "{key}");
}

#[test]
fn a_rule_says_what_is_wrong_with_it() {
    let rule = Rule::new(5, MINUTE);
    let bucket = rule.with_algorithm(Algorithm::TokenBucket);
    for (rule, expected) in [
        (rule.with_limit(0), "`limit` must be at least 1"),
        (rule.with_window(Duration::ZERO), "`window` must be at least"),
        (rule.with_window(Duration::MAX), "`window` must be at most"),
        (rule.with_burst(9), "add `algorithm = \"token_bucket\"`"),
        (bucket.with_burst(0), "`burst` must be at least 1"),
        (rule.with_ban_for(MINUTE), "`ban_for` needs `ban`"),
        (rule.with_ban(0).with_ban_for(Duration::ZERO), "`ban_for` must be at least"),
        (rule.with_ban(0).with_ban_for(Duration::MAX), "`ban_for` must be at most"),
    ] {
        assert!(rule.validate().unwrap_err().contains(expected), "{rule:?}");
    }
    assert_eq!(bucket.with_burst(9).with_ban(0).with_ban_for(MINUTE).validate(), Ok(()));
}
