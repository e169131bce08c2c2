//! `#[unit(client)]`.

use std::{borrow::Cow, collections::BTreeMap};

use futures_util::{TryStreamExt, stream::BoxStream};
use serde::{Deserialize, Serialize};
use wrpc::{Caller, Unit, client::Subscription, testing};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Point {
    x: i32,
    y: i32,
}

const ORIGIN: Point = Point { x: 0, y: 0 };

struct Missing;

impl From<Missing> for Error {
    fn from(_: Missing) -> Self {
        Self::new(404, "Missing").with_reason("missing")
    }
}

type Found = Result<Point, Missing>;
type Many<T> = Result<Vec<T>, Missing>;
type Step = Result<Tracked<Point>>;
type Path = BoxStream<'static, Step>;

#[derive(Serialize)]
struct View<'a> {
    name: &'a str,
}

mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(number: &u32, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{number:x}"))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
        u32::from_str_radix(&String::deserialize(deserializer)?, 16).map_err(Error::custom)
    }
}

struct Map;

#[unit(client, version = 2, access = "public", rename_all = "camelCase", emits(
    /// Someone moved.
    has_moved = Point,
    shout = str,
    may_move(answer = bool) = Point,
))]
impl Map {
    /// Doc text goes to the client too.
    #[procedure]
    async fn move_by(&self, start_at: Point, cx: &Context, r#type: String, step: Option<i32>) -> Result<Point> {
        let moved = Point { x: start_at.x + step.unwrap_or(1), y: r#type.len() as i32 };
        cx.connection().emit(Self::HAS_MOVED, &moved)?;
        Ok(moved)
    }

    #[procedure]
    fn find(&self, there: bool) -> Found {
        there.then_some(ORIGIN).ok_or(Missing)
    }

    #[procedure]
    fn all(&self) -> Many<Point> {
        Ok(vec![ORIGIN])
    }

    #[procedure(name = "same")]
    fn plain(&self, #[args] point: Point) -> Point {
        point
    }

    #[procedure]
    fn nothing(&self) {}

    #[procedure]
    fn lent<'a>(
        &self,
        text: &'a str,
        words: &'a [String],
        note: Option<&str>,
    ) -> (&'a str, &'a [String], Cow<'a, str>) {
        (text, words, note.unwrap_or("none").to_owned().into())
    }

    #[procedure]
    fn opaque(&self) -> Result<impl Serialize> {
        Ok([1, 2])
    }

    #[procedure]
    #[expect(clippy::manual_async_fn)]
    fn later(&self) -> impl Future<Output = Found> {
        async { Ok(ORIGIN) }
    }

    #[procedure(client(returns = BTreeMap<String, String>))]
    fn view(&self) -> View<'_> {
        View { name: "map" }
    }

    #[procedure(client(skip))]
    fn hidden(&self) -> View<'_> {
        self.view()
    }

    #[procedure]
    fn shaped(
        &self,
        #[serde(with = "hex", rename = "colour")] color: u32,
        #[serde(flatten)] at: Point,
        #[serde(default)] label: String,
        #[serde(skip)] unsent: u8,
    ) -> String {
        format!("{color} {} {label} {unsent}", at.x)
    }

    #[cfg(any())]
    #[procedure]
    fn absent(&self) -> NoSuchType {}

    #[procedure]
    async fn check(&self, cx: &Context) -> Result<bool> {
        cx.connection().ask(Self::MAY_MOVE, ORIGIN).await
    }

    #[event]
    fn call_out(&self, cx: &Context, text: &str) -> Result<()> {
        cx.connection().emit(Self::SHOUT, text).map(drop)
    }

    #[subscription]
    fn count(&self, below: u8) -> impl Stream<Item = u8> + Send {
        stream::iter(0..below)
    }

    #[subscription]
    async fn steps(&self) -> Result<impl Stream<Item = Step>, Missing> {
        Ok(self.path())
    }

    #[subscription]
    fn path(&self) -> Path {
        stream::iter([Ok(Tracked::new("a", ORIGIN)), Err(Missing.into())]).boxed()
    }

    #[subscription]
    fn names(&self) -> BoxStream<'_, &str> {
        stream::iter(["north"]).boxed()
    }
}

struct Store<T>(T);

#[unit(client = Shop, access = "public", three_part_args)]
impl<T: Serialize + Clone> Store<T> {
    #[procedure(http = "GET /stock/{shelf}", client(returns = (u8, u8, String)))]
    fn stock(&self, shelf: u8, row: u8) -> (u8, u8, T) {
        (shelf, row, self.0.clone())
    }
}

async fn connect(unit: impl Unit) -> Client {
    testing::connect(&Router::builder().unit(unit).build().unwrap(), Caller::named("test")).await.unwrap()
}

#[tokio::test]
async fn results_are_told_apart_by_type() {
    let map = MapClient::new(&connect(Map).await);
    assert_eq!(map.find(true).await.unwrap(), ORIGIN);
    assert_fails(map.find(false).await, 404, "missing");
    assert_eq!(map.all().await.unwrap(), [ORIGIN]);
    assert_eq!([map.plain(ORIGIN).await.unwrap(), map.later().await.unwrap()], [ORIGIN; 2]);
    assert_eq!(map.opaque().await.unwrap(), json!([1, 2]));
    assert_eq!(map.view().await.unwrap()["name"], "map");
    let () = tokio::spawn(async move { map.nothing().await }).await.unwrap().unwrap();
}

#[tokio::test]
async fn arguments_go_as_the_server_reads_them() {
    let map = MapClient::new(&connect(Map).await);
    assert_eq!(map.move_by(ORIGIN, "abc", None).await.unwrap(), Point { x: 1, y: 3 });
    assert_eq!(map.move_by(ORIGIN, "", Some(5)).await.unwrap(), Point { x: 5, y: 0 });
    let lent: (String, Vec<String>, Cow<'static, str>) = map.lent("a\"b", &["c".into()], None).await.unwrap();
    assert_eq!(lent, ("a\"b".into(), vec!["c".into()], "none".into()));
    assert_eq!(map.shaped(255, Point { x: 7, y: 8 }, "here").await.unwrap(), "255 7 here 0");

    let shop = Shop::new(&connect(Store("tea")).await);
    assert_eq!(shop.stock(1, 2).await.unwrap(), (1, 2, "tea".into()));
}

#[tokio::test]
async fn subscriptions_give_the_values_inside_their_wrappers() {
    let map = MapClient::new(&connect(Map).await);
    assert_eq!(map.count(3).await.unwrap().try_collect::<Vec<u8>>().await.unwrap(), [0, 1, 2]);
    assert_eq!(map.names().await.unwrap().try_collect::<Vec<String>>().await.unwrap(), ["north"]);
    let paths: [Subscription<Point>; 2] = [map.steps().await.unwrap(), map.path().await.unwrap()];
    for mut path in paths {
        assert_eq!((next(&mut path).await.unwrap(), path.last_event_id()), (ORIGIN, Some("a")));
        assert_fails(next(&mut path).await, 404, "missing");
    }
}

#[tokio::test]
async fn events_and_asks_are_typed() {
    let map = MapClient::new(&connect(Map).await);
    let (mut moves, mut shouts) = (map.on_has_moved(), map.on_shout());
    let moved = map.move_by(ORIGIN, "", None).await.unwrap();
    assert_eq!(next(&mut moves).await.unwrap(), moved);
    map.call_out("hey").await.unwrap();
    assert_eq!(next(&mut shouts).await.unwrap(), "hey");
    map.answer_may_move(async |point| Ok(point == ORIGIN));
    assert!(map.check().await.unwrap());
}
