use wrpc::{__private::garde, unit};

#[derive(PartialEq, Eq, Hash)]
struct Line;

impl garde::Validate for Line {
    type Context = ();

    fn validate_into(&self, _: &(), _: &mut dyn FnMut() -> garde::Path, _: &mut garde::Report) {}
}

impl<'de> wrpc::__private::serde::Deserialize<'de> for Line {
    fn deserialize<D: wrpc::__private::serde::Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Ok(Self)
    }
}

struct Shop;

#[unit]
impl Shop {
    #[procedure]
    fn order(&self, _lines: Vec<(u32, Line)>) {}

    #[procedure]
    fn swap(&self, _lines: std::collections::HashMap<Line, u32>) {}

    #[procedure]
    fn unchecked(&self, #[garde(skip)] _lines: Vec<(u32, Line)>) {}

    #[procedure]
    fn tuple_behind_alias(&self, _lines: Numbered) {}

    #[procedure]
    fn key_behind_alias(&self, _lines: Swaps) {}

    #[procedure]
    fn too_deep(&self, _lines: ById<ById<ById<Shelf>>>) {}

    #[procedure]
    fn wrapped(&self, _lines: Page<Numbered>) {}

    #[procedure]
    fn named_like_a_constant(&self, _lines: Page<SKU>) {}
}

type Numbered = Vec<(u32, Vec<Line>)>;
type Swaps = std::collections::HashMap<Line, Line>;
type ById<T> = std::collections::BTreeMap<u32, T>;
type SKU = Line;
type Shelf = ById<Line>;

#[derive(wrpc::__private::serde::Deserialize)]
#[serde(crate = "wrpc::__private::serde")]
struct Page<T>(T);

impl std::fmt::Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a line")
    }
}

fn main() {}
