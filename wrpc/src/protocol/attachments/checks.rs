//! What must hold for any message with attachments. The property tests and the fuzzer share it.

use base64::Engine;
use serde_json::Value;

use super::{BASE64, PREFIX, to_text};

/// Checks a message that is given as its JSON, a zero byte and its attachments, and also as it is.
pub(crate) fn reads_as_a_parser_does(input: &[u8]) {
    drop(to_text(input));
    let mut halves = input.splitn(2, |byte| *byte == 0);
    let (json, bytes) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
    let text = to_text(&[&PREFIX[..], &(json.len() as u32).to_be_bytes(), json, bytes].concat());
    assert!(text.as_ref().err().is_none_or(|error| error.code() == 400));
    let Ok((packet, index)) = serde_json::from_slice(json) else { return };
    match text {
        Ok(text) => {
            assert!(
                attach(packet, index, bytes).is_none_or(|it| it == serde_json::from_slice::<Value>(&text).unwrap())
            );
        }
        Err(error) => assert!(attach(packet, index, bytes).is_none(), "{error}"),
    }
}

fn attach(mut packet: Value, index: Vec<(Vec<Value>, usize)>, mut bytes: &[u8]) -> Option<Value> {
    for (path, length) in index {
        let is_allowed = (1..=32).contains(&path.len()) && !path.contains(&"__proto__".into());
        let place = path.iter().try_fold(&mut packet, |value, step| match step {
            Value::String(key) => value.get_mut(key),
            step => value.get_mut(usize::try_from(step.as_u64()?).ok()?),
        });
        *place.filter(|place| is_allowed && place.is_null())? = BASE64.encode(bytes.split_off(..length)?).into();
    }
    bytes.is_empty().then_some(packet)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{collection, prelude::*, test_runner::RngSeed};
    use serde::Serialize;

    use super::{super::to_binary, *};
    use crate::protocol::{Blob, Codec, Id};

    #[derive(Clone, Debug, Serialize)]
    #[serde(untagged)]
    enum Tree {
        Blob(Blob),
        Text(Option<String>),
        List(Vec<Self>),
        Map(BTreeMap<String, Self>),
    }

    fn any_tree() -> impl Strategy<Value = Tree> {
        let text = || r#"["\\\]}é,]{0,3}|blobs|__proto__"#;
        let blob = collection::vec(any::<u8>(), 0..5).prop_map(|bytes| Tree::Blob(bytes.into()));
        prop_oneof![blob, prop::option::of(text()).prop_map(Tree::Text)].prop_recursive(4, 16, 4, move |inner| {
            let list = collection::vec(inner.clone(), 0..4).prop_map(Tree::List);
            prop_oneof![list, collection::btree_map(text(), inner, 0..4).prop_map(Tree::Map)]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn blobs_come_back_where_they_were(results in collection::vec(any_tree(), 1..4)) {
            let packets: Vec<_> = results.iter().map(|it| Codec::Json.callback(&Id::serial(1), it).unwrap()).collect();
            let batch = Codec::batch(&packets);
            let text = to_binary(&batch).map_or(batch, |binary| to_text(&binary).unwrap());
            for (packet, result) in serde_json::from_slice::<Vec<Value>>(&text).unwrap().iter().zip(&results) {
                prop_assert_eq!(&packet["result"], &serde_json::to_value(result).unwrap());
                prop_assert!(packet.get("blobs").is_none());
            }
        }

        #[test]
        fn any_index_is_followed_as_a_parser_follows_it(
            index in r#"(\[\[("a"|"\\u0061"|"b"|0|1|-1|0\.5)(,(0|1|"a"|"b")){0,2}\],[012]\],){0,2}"#,
            bytes in "x{1,3}",
        ) {
            let json = format!(r#"[{{"a":[null,{{"b":null}}],"b":null,"c":null}},[{index}[["c"],1]]]"#);
            reads_as_a_parser_does(format!("{json}\0{bytes}").as_bytes());
        }
    }
}
