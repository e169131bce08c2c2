use wrpc::__private::serde::{Deserialize, Serialize};

#[derive(Deserialize)]
#[serde(crate = "wrpc::__private::serde")]
struct Query;

#[derive(Serialize)]
#[serde(crate = "wrpc::__private::serde")]
struct Report;

struct Reports;

#[wrpc::unit(client)]
impl Reports {
    #[procedure]
    fn run(&self, query: Query) -> wrpc::Result<Report> {
        drop(query);
        Ok(Report)
    }
}

fn main() {}
