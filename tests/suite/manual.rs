//! The manual's links lead somewhere, and each of its pages can be found and is compiled. Its advice works.

use std::{
    fs,
    path::{Path, PathBuf},
};

use wrpc::{Caller, Router, testing, unit};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn pages_in(directory: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(Path::new(ROOT).join(directory)).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// The text of a page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The targets of `[text](target)` and of `[label]: target`.
fn targets(prose: &str) -> impl Iterator<Item = &str> {
    let inline = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    inline.chain(prose.lines().filter_map(|line| Some(line.strip_prefix('[')?.split_once("]: ")?.1)))
}

/// The anchor that GitHub gives a line, if it is a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    Some(title.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', ""))
}

fn leads_somewhere(page: &Path, target: &str) -> bool {
    let (file, fragment) = target.split_once('#').unwrap_or((target, ""));
    let file = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
    file.exists() && (fragment.is_empty() || prose(&file).lines().filter_map(anchor).any(|anchor| anchor == fragment))
}

#[test]
fn links_lead_to_files_and_headings_that_exist() {
    let mut broken = Vec::new();
    for page in ["", "docs", "tests", "wrpc/doc"].into_iter().flat_map(pages_in) {
        let prose = prose(&page);
        let local = targets(&prose).filter(|target| !target.contains("://"));
        broken.extend(
            local.filter(|target| !leads_somewhere(&page, target)).map(|target| (page.clone(), target.to_owned())),
        );
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_rows_of_a_table_have_as_many_cells_as_its_head() {
    let bars = |row: &str| row.starts_with('|').then(|| row.replace("\\|", "").matches('|').count());
    for page in ["", "docs", "tests", "wrpc/doc"].into_iter().flat_map(pages_in) {
        let prose = prose(&page);
        for (above, row) in prose.lines().zip(prose.lines().skip(1)) {
            if let (Some(expected), Some(found)) = (bars(above), bars(row)) {
                assert_eq!(found, expected, "{}: {row}", page.display());
            }
        }
    }
}

#[test]
fn each_page_is_in_the_readme_and_has_its_examples_compiled() {
    let [readme, doctests] =
        ["README.md", "examples/src/lib.rs"].map(|file| fs::read_to_string(Path::new(ROOT).join(file)).unwrap());
    for page in pages_in("docs") {
        let name = format!("docs/{}", page.file_name().unwrap().display());
        assert!(readme.contains(&name), "the README does not link to {name}");
        let has_examples = fs::read_to_string(&page).unwrap().contains("```rust");
        assert!(!has_examples || doctests.contains(&name), "examples/src/lib.rs does not list {name}");
    }
}

#[tokio::test]
async fn invalid_arguments_are_charged_unless_only_successes_count() {
    struct Lots;

    #[unit(client, access = "public")]
    impl Lots {
        #[procedure(rate_limit(limit = 1, window = "1 day"))]
        fn all(&self, #[garde(length(min = 1))] _title: String) {}

        #[procedure(rate_limit(limit = 1, window = "1 day", count = |outcome| outcome.is_ok()))]
        fn successes(&self, #[garde(length(min = 1))] _title: String) {}
    }

    let router = Router::builder().unit(Lots).build().unwrap();
    let lots = LotsClient::new(&testing::connect(&router, Caller::named("ada")).await.unwrap());
    let code = |outcome: wrpc::Result<()>| outcome.err().map(|error| error.code());
    for (title, all, successes) in
        [("", Some(400), Some(400)), ("Vase", Some(429), None), ("Urn", Some(429), Some(429))]
    {
        assert_eq!((code(lots.all(title).await), code(lots.successes(title).await)), (all, successes), "{title}");
    }
}
