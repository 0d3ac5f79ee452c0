use std::time::Duration;

use super::*;
use crate::store::statement::Statement;

async fn cache() -> (Arc<Cache>, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Arc::new(Cache::new(Db::open(None, folder.path()).await.unwrap())), folder)
}

async fn log(cache: &Cache, subject: Subject, tag: &[u8]) {
    let mut tx = cache.db.begin().await.unwrap();
    changes::append(&mut tx, &[subject], tag).await.unwrap();
    tx.commit().await.unwrap();
}

async fn renew(cache: &Cache) {
    cache.renew(&mut *cache.cursor.lock().await).await.unwrap();
}

fn shelve(cache: &Cache, id: &str) {
    let user = crate::service::users::User {
        id: id.into(),
        name: id.into(),
        email: None,
        role: crate::service::users::Role::Member,
        disabled: false,
        created_at: crate::policy::time::Time::from_millis(0),
        external_id: None,
        external_provider: None,
    };
    cache.owners.insert(id.into(), Arc::new(Owner { user, exceptions: Vec::new() }));
}

#[tokio::test]
async fn a_renewal_evicts_what_was_logged_and_keeps_the_rest() {
    let (cache, _folder) = cache().await;
    renew(&cache).await;
    shelve(&cache, "changed");
    shelve(&cache, "untouched");
    log(&cache, Subject::User("changed".into()), b"tag").await;
    renew(&cache).await;
    assert!(cache.owners.get("changed").is_none());
    assert!(cache.owners.get("untouched").is_some());
}

#[tokio::test]
async fn another_history_with_the_same_number_drops_the_cache() {
    let (cache, _folder) = cache().await;
    log(&cache, Subject::Config, b"first").await;
    renew(&cache).await;
    shelve(&cache, "owner");

    let mut tx = cache.db.begin().await.unwrap();
    for rewind in ["DELETE FROM changes WHERE number = 1", "UPDATE change_counter SET number = 0"] {
        Statement::new(rewind, Vec::new()).run(&mut tx).await.unwrap();
    }
    tx.commit().await.unwrap();
    log(&cache, Subject::Config, b"second").await;
    renew(&cache).await;
    assert!(cache.owners.get("owner").is_none());
}

#[tokio::test]
async fn a_log_that_was_pruned_past_the_cursor_drops_the_cache() {
    let (cache, _folder) = cache().await;
    renew(&cache).await;
    shelve(&cache, "owner");
    let mut tx = cache.db.begin().await.unwrap();
    for _ in 0..changes::KEPT {
        changes::append(&mut tx, &[Subject::Config], b"tag").await.unwrap();
    }
    tx.commit().await.unwrap();
    renew(&cache).await;
    assert!(cache.owners.get("owner").is_none());
}

#[tokio::test]
async fn a_fill_that_overlaps_the_eviction_of_an_absent_entry_is_not_kept() {
    let (cache, _folder) = cache().await;
    let mut kept = Vec::new();
    let overlapped = async {
        cache.evict(&Subject::User("absent".into()));
        Ok(Some("stale"))
    };
    cache.fill(overlapped, |value| kept.push(*value)).await.unwrap();
    cache.fill(async { Ok(Some("fresh")) }, |value| kept.push(*value)).await.unwrap();
    assert_eq!(kept, ["fresh"]);
}

#[test]
fn either_clock_ends_the_lease() {
    let now = Moment::now();
    assert!(Moment { wall: now.wall - LEASE, ..now }.age() >= LEASE);
    assert!(Moment { monotonic: now.monotonic - LEASE, wall: now.wall + 100 * LEASE }.age() >= LEASE);
}

#[test]
fn a_view_from_before_a_suspend_is_not_current() {
    let soon = Moment { monotonic: Moment::now().monotonic + 1000 * LEASE, wall: Moment::now().wall + 1000 * LEASE };
    assert!(soon.is_current());
    assert!(!Moment { wall: Moment::now().wall - (REVOCATION_WAIT - LEASE), ..soon }.is_current());
}

#[tokio::test]
async fn a_renewal_that_outlasts_the_lease_serves_whoever_waited_for_it() {
    let (cache, _folder) = cache().await;
    // The renewal shares this thread.
    tokio::spawn(async {
        loop {
            std::thread::sleep(LEASE);
            tokio::task::yield_now().await;
        }
    });
    let held = tokio::time::timeout(240 * LEASE, cache.hold_lease()).await;
    held.expect("it renews again and again").unwrap();
    assert!(cache.lease.lock().unwrap().age() >= LEASE);
}

#[tokio::test]
async fn a_node_that_was_kept_from_running_does_not_blame_the_database() {
    let interrupted = async {
        std::thread::sleep(Duration::from_secs(4));
        tokio::time::sleep(Duration::from_millis(10)).await;
        store::Result::Ok("answered")
    };
    assert_eq!(Reads::default().in_time(interrupted).await.unwrap(), "answered");
}
