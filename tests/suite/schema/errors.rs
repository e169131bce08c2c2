//! Typed errors in both documents.

use futures_util::{Stream, stream};
use serde_json::{Value, json};
use wrpc::{ApiError, Context, Session, schema::Api, unit};

use super::{api, kinds::Point};

#[derive(Debug, thiserror::Error, ApiError)]
#[error("The trial has ended")]
#[status(402)]
struct TrialEnded {
    days: u8,
}

#[derive(Debug, thiserror::Error, ApiError)]
enum IssueError {
    /// There is no such issue.
    #[error("No issue {id}")]
    #[status(404)]
    NotFound {
        /// The id that was asked for.
        id: u32,
    },
    #[error("Moved")]
    #[status(404)]
    Moved { to: Point },
    #[error("Not a member")]
    #[status(403)]
    NotAMember,
    #[error("Too early")]
    #[status(425)]
    TooEarly,
    #[error("the tracker failed")]
    #[status(502)]
    Tracker(#[from] std::io::Error),
    #[error(transparent)]
    #[status(transparent)]
    Billing(#[from] TrialEnded),
    #[error(transparent)]
    #[status(transparent)]
    Other(#[from] wrpc::Error),
}

#[derive(Debug, thiserror::Error, ApiError)]
#[error("The feed has ended")]
#[status(410)]
struct FeedEnded;

#[derive(Debug, thiserror::Error, ApiError)]
#[error("the feed failed")]
#[status(500)]
struct OnlyMasked;

pub(super) struct Issues;

#[unit(schema, access = "public")]
impl Issues {
    #[procedure(http = "POST /issues/{id}/close")]
    fn close(&self, id: u32) -> Result<bool, IssueError> {
        match id % 4 {
            1 => Err(IssueError::NotFound { id }),
            2 => Err(IssueError::NotAMember),
            _ => Ok(true),
        }
    }

    #[procedure]
    fn sync(&self) -> Result<(), OnlyMasked> {
        Ok(())
    }

    #[subscription]
    fn watch(&self) -> Result<impl Stream<Item = Result<u8, FeedEnded>>, TrialEnded> {
        Ok(stream::empty())
    }

    #[subscription]
    fn viewers(&self, cx: &Context) -> impl Stream<Item = wrpc::PresenceEvent<Point>> {
        cx.rooms().watch_presence("issues")
    }
}

#[test]
fn a_route_lists_its_variants_under_their_statuses() {
    let document: Value = serde_json::from_str(&api().openapi()).unwrap();
    let responses = &document["paths"]["/issues/{id}/close"]["post"]["responses"];
    let options =
        |status: &str| responses[status]["content"]["application/json"]["schema"]["anyOf"].as_array().unwrap();
    let names = |status| -> Vec<_> {
        let reason = "/properties/details/properties/reason/const";
        let name = |it: &'_ Value| it.pointer(reason).unwrap_or(&it["$ref"]).as_str().unwrap().to_owned();
        options(status).iter().map(|it| name(it).replace("#/components/schemas/", "")).collect()
    };
    assert_eq!(names("404"), ["not_found", "moved", "WrpcError"]);
    assert_eq!(names("402"), ["trial_ended", "WrpcError"]);
    assert_eq!(names("403"), ["not_a_member", "WrpcRateLimited"]);
    assert_eq!(names("400"), ["too_early", "WrpcInvalidArguments"]);
    assert_eq!(names("502"), ["WrpcError"]);
    assert!(responses["403"]["headers"]["retry-after"].is_object());
    assert_eq!(responses["404"]["description"], "Not Found\n\n`not_found`: There is no such issue.\n\n`moved`");

    let details = &options("404")[1]["properties"]["details"];
    assert_eq!(details["required"], json!(["reason", "to"]));
    assert_eq!(details["properties"]["to"], json!({ "$ref": "#/components/schemas/Point" }));
}

#[test]
fn the_errors_of_guards_join_those_of_the_member() {
    async fn is_paid(_: &Context, _org: &(impl AsRef<str> + ?Sized)) -> Result<(), TrialEnded> {
        Ok(())
    }

    fn may_edit(_: &Context, _user: &Session, _id: &u32) -> Result<(), IssueError> {
        Ok(())
    }

    struct Boards;

    #[unit(schema, guard = is_paid(_org), guard = |_| wrpc::Result::<()>::Ok(()))]
    impl Boards {
        #[procedure]
        fn list(&self, _org: &str) {}

        #[procedure(guard = may_edit(_user, _id))]
        fn edit(&self, #[extract] _user: Session, _org: String, _id: u32) -> Result<(), IssueError> {
            Ok(())
        }
    }

    let types = Api::new("", "").unit::<Boards>().typescript();
    let errors: Vec<_> = types.lines().filter_map(|line| line.trim().strip_prefix("error: ")).collect();
    assert_eq!(errors, ["IssueError | TrialEnded;", "TrialEnded;"], "{types}");
}
