//! A payload of another shape than `Payload`: optionals, enums, a map, text that is not ASCII, and rules.

use std::collections::BTreeMap;

use garde::Validate;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, Validate)]
#[serde(rename_all = "camelCase")]
#[garde(allow_unvalidated)]
pub(crate) struct Profile {
    #[garde(length(chars, min = 1, max = 80))]
    display_name: String,
    #[garde(email)]
    email: Option<String>,
    #[garde(range(max = 150))]
    age: Option<u8>,
    plan: Plan,
    labels: BTreeMap<String, String>,
    #[garde(length(max = 1000), dive)]
    history: Vec<Change>,
}

#[derive(Serialize, Deserialize)]
enum Plan {
    Free,
    Team { seats: u32 },
}

#[derive(Serialize, Deserialize, Validate)]
#[serde(tag = "kind")]
#[garde(allow_unvalidated)]
enum Change {
    Moved {
        #[garde(length(chars, max = 80))]
        city: String,
        floor: Option<i16>,
    },
    Switched {
        to: Plan,
    },
}

/// The JSON of a profile with this many changes: 380 make about 16 KiB.
pub(crate) fn json(changes: i16) -> serde_json::Result<String> {
    let change = |n: i16| match n % 3 {
        0 => Change::Moved { city: "São Paulo".into(), floor: Some(n - 2) },
        1 => Change::Moved { city: "東京".into(), floor: None },
        _ => Change::Switched { to: Plan::Free },
    };
    serde_json::to_string(&Profile {
        display_name: "Zoë Ångström 🦀".into(),
        email: Some("zoe@example.com".into()),
        age: None,
        plan: Plan::Team { seats: 12 },
        labels: [("città", "Forlì"), ("язык", "русский")].map(|(key, value)| (key.into(), value.into())).into(),
        history: (0..changes).map(change).collect(),
    })
}
