//! Server code that listens to a room.

use futures_util::{FutureExt, StreamExt};
use wrpc::{Blob, Bounds, Event, Router};

use super::Cluster;
use crate::support::soon;

const SCORE: Event<u32> = Event::new("game/score");

#[tokio::test]
async fn a_listener_gets_its_event_in_its_room_once_from_any_node() {
    let (_, [east, west]) = Cluster::start().await;
    let mut scores = east.rooms().listen("final", SCORE);
    for (node, score) in [(&east, 1), (&west, 2)] {
        node.rooms().to("other").emit(SCORE, 0).unwrap();
        node.rooms().to_everyone().emit(SCORE, 0).unwrap();
        node.rooms().to("final").emit(Event::<u32>::new("game/foul"), 0).unwrap();
        assert_eq!(node.rooms().to("final").to("other").to("final").emit(SCORE, score).unwrap(), 0);
        node.rooms().to("final").emit(Event::<str>::new(SCORE.name()), "no number").unwrap();
        assert_eq!(soon(scores.next()).await.unwrap().unwrap(), score);
        assert_eq!(soon(scores.next()).await.unwrap().unwrap_err().code(), 500);
    }
    assert!(scores.next().now_or_never().is_none());
}

#[tokio::test]
async fn a_listener_reads_blobs() {
    const PHOTO: Event<Vec<Blob>> = Event::new("game/photo");
    let (_, [east, west]) = Cluster::start().await;
    let (mut photos, sent) = (east.rooms().listen("final", PHOTO), vec![Blob::from(vec![0xff; 5000])]);
    for node in [east, west] {
        node.rooms().to("final").emit(PHOTO, &sent).unwrap();
        assert_eq!(soon(photos.next()).await.unwrap().unwrap(), sent);
    }
}

#[tokio::test]
async fn a_listener_that_is_too_far_behind_is_told_where_the_gap_is() {
    let mut bounds = Bounds::default();
    bounds.unread_bytes = 1000;
    let rooms = Router::builder().bounds(bounds).build().unwrap().rooms().clone();
    let (mut scores, mut next) = (rooms.listen("final", SCORE), 0);
    (0..100).for_each(|score| drop(rooms.to("final").emit(SCORE, score)));
    let gap = loop {
        match soon(scores.next()).await.unwrap() {
            Ok(score) => assert_eq!(score, next),
            Err(error) => break error,
        }
        next += 1;
    };
    assert!((5..20).contains(&next) && gap.reason() == Some("overflow"), "{next}, {gap:?}");
    rooms.to("final").emit(SCORE, 100).unwrap();
    assert_eq!(soon(scores.next()).await.unwrap().unwrap(), 100);
}
