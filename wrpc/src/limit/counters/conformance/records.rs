//! What a store's [`Records`] must do.

use std::time::Duration;

use crate::limit::counters::Records;

pub(in crate::limit::counters) async fn check(records: &dyn Records) {
    let table = format!("conformance-{:x}", getrandom::u64().unwrap_or_default());
    let put = async |name, record, keep_for| records.put(&table, name, record, Some(keep_for)).await.expect("a write");
    let read = async |after| records.read(&table, after).await.expect("a read");
    let minute = Duration::from_secs(60);

    assert_eq!(read(0).await, (0, vec![]), "a table that was never written is empty");
    put("a", "first", minute).await;
    put("b", "second", minute).await;
    let (revision, all) = read(0).await;
    assert_eq!(all, ["first", "second"], "records come oldest first");
    assert_eq!(read(revision).await, (revision, vec![]), "nothing comes after the table's revision");

    put("a", "third", minute).await;
    let (later, newer) = read(revision).await;
    assert!(later > revision, "a write raises the revision");
    assert_eq!(newer, ["third"], "only newer records come");
    assert_eq!(read(0).await.1, ["second", "third"], "a record replaces the one of its name");

    put("b", "gone", Duration::ZERO).await;
    assert_eq!(read(0).await.1, ["third"], "a record is dropped when its time is up");
}
