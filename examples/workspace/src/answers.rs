//! Answers a question by quoting the sentences of an organisation's notes that match it best.
//!
//! No language model is involved, but it is streamed and metered as a model's answer would be. A token is a word.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use sqlx::SqlitePool;
use wrpc::{Context, State, Stream, limit::Subject, unit};

use crate::{
    error::Result,
    members::{Role, has_role},
};

const MAX_TOKENS: usize = 150;
/// The words are known at once. They are paced so that the reader can watch the answer arrive, and stop it.
const PAUSE: Duration = Duration::from_millis(30);
/// Words that would match almost any note.
const STOP_WORDS: &str = "a about an and are at be by can did do does for from has have how i in is it me my of on \
                          or our s that the there this to us was we what when where which who why will with you";
/// What the query puts before each word that matches.
const MARK: &str = "\u{1}";

#[derive(Serialize, JsonSchema)]
pub(crate) struct Token {
    word: String,
    /// The title of the note, on the first word that is quoted from it.
    source: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Usage {
    limit: u64,
    remaining: u64,
}

pub(crate) struct Answers;

/// Answers from an organisation's notes.
#[unit(schema, guard = has_role(org, Role::Viewer))]
impl Answers {
    /// Streams the sentences that best answer a question, word by word. It is empty if no note matches.
    ///
    /// Each word that is sent costs one of the organisation's tokens, and so does an empty answer. They are renewed at
    /// midnight in UTC.
    #[subscription(
        http = "POST /orgs/{org}/answers",
        rate_limit(name = "tokens", limit = 1000, window = "1 day", algorithm = "calendar", key = arg(org)),
        concurrency_limit(name = "open-answers", limit = 2, key = "user"),
    )]
    async fn ask(
        &self,
        cx: &Context,
        #[extract] State(db): State<SqlitePool>,
        org: u32,
        #[garde(length(chars, min = 1, max = 200))] question: &str,
    ) -> Result<impl Stream<Item = Result<Token>>> {
        let select = "SELECT notes.title, highlight(search, 1, ?, '') FROM search JOIN notes ON id = search.rowid \
                      WHERE search MATCH ? AND org = ? ORDER BY rank LIMIT 3";
        let notes = sqlx::query_as(select).bind(MARK).bind(query(question)).bind(org).fetch_all(&*db).await?;
        let tokens = notes.into_iter().flat_map(|(title, body): (String, String)| quote(title, &body));
        Ok(stream::iter(tokens.take(MAX_TOKENS).zip(1..)).then(move |(token, sent)| async move {
            tokio::time::sleep(PAUSE).await;
            // The last cost that is set is charged, however the stream ends.
            cx.set_cost("tokens", sent)?;
            Ok(token)
        }))
    }

    /// Tells how many of today's tokens are left.
    #[procedure(http = "GET /orgs/{org}/usage")]
    async fn usage(&self, cx: &Context, org: u32) -> wrpc::Result<Usage> {
        let quota = cx.limiter().limit_named("tokens")?.peek(Subject::new().arg("org", &org)).await?;
        Ok(Usage { limit: quota.limit(), remaining: quota.remaining() })
    }
}

/// A full-text query for any of the question's words. Each is quoted, so that none is taken for an operator.
fn query(question: &str) -> String {
    let is_telling = |word: &&str| !STOP_WORDS.split(' ').any(|common| common.eq_ignore_ascii_case(word));
    let words: Vec<_> = question.split(|it: char| !it.is_alphanumeric()).filter(is_telling).collect();
    format!("\"{}\"", words.join("\" OR \""))
}

/// The sentences of a note that have the most matches. If only its title matched, that is all of them.
fn quote(title: String, body: &str) -> Vec<Token> {
    let words: Vec<_> = body.split_inclusive(char::is_whitespace).collect();
    let sentences = words.split_inclusive(|word| word.ends_with('\n') || word.trim_end().ends_with(['.', '!', '?']));
    let matches = |sentence: &[&str]| sentence.iter().filter(|word| word.contains(MARK)).count();
    let most = sentences.clone().map(matches).max();
    let best = sentences.filter(|sentence| Some(matches(sentence)) == most).flatten();
    let mut source = Some(title);
    let token = |word: &str| Token { word: word.replace(MARK, ""), source: source.take() };
    best.flat_map(|word| word.split_whitespace()).map(token).collect()
}
