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
}

fn main() {}
