use std::time::Duration;

use super::*;
use crate::policy::time::DAY;
use crate::service::model::{CredentialFilter, Role, User};
use crate::service::resources::{Location, ResourceEdit};
use crate::service::{Options, Service};
use crate::store::statement::Statement;

async fn cache() -> (Arc<Cache>, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(None, folder.path()).await.unwrap();
    let master_key = Arc::new(MasterKey::from_hex(&"07".repeat(32)).unwrap());
    (Arc::new(Cache::new(db, master_key, Catalog::unlisted())), folder)
}

async fn log(cache: &Cache, subject: Subject, tag: &[u8]) {
    let mut tx = cache.db.begin().await.unwrap();
    changes::append(&mut tx, &[subject], tag).await.unwrap();
    tx.commit().await.unwrap();
}

async fn renew(cache: &Cache) {
    cache.renew(&mut *cache.cursor.lock().await).await.unwrap();
}

fn cache_owner(cache: &Cache, id: &str) {
    let user = User {
        id: id.into(),
        name: id.into(),
        email: None,
        role: Role::Member,
        disabled: false,
        created_at: crate::policy::time::Time::from_millis(0),
        external_id: None,
        external_provider: None,
        pauses_at: None,
        refused: false,
        email_unchecked: false,
        admin_by_group: false,
    };
    cache.owners.insert(id.into(), Arc::new(Owner { user, connections: Vec::new(), access: Vec::new() }));
}

#[tokio::test]
async fn a_renewal_evicts_what_was_logged_and_keeps_the_rest() {
    let (cache, _folder) = cache().await;
    renew(&cache).await;
    cache_owner(&cache, "changed");
    cache_owner(&cache, "untouched");
    log(&cache, Subject::User("changed".into()), b"tag").await;
    renew(&cache).await;
    assert!(cache.owners.get("changed").is_none());
    assert!(cache.owners.get("untouched").is_some());
}

#[tokio::test]
async fn another_history_with_the_same_number_drops_the_cache() {
    let (cache, _folder) = cache().await;
    log(&cache, Subject::Settings, b"first").await;
    renew(&cache).await;
    cache_owner(&cache, "owner");

    let mut tx = cache.db.begin().await.unwrap();
    for rewind in ["DELETE FROM changes WHERE number = 1", "UPDATE change_counter SET number = 0"] {
        Statement::new(rewind, Vec::new()).run(&mut tx).await.unwrap();
    }
    tx.commit().await.unwrap();
    log(&cache, Subject::Settings, b"second").await;
    renew(&cache).await;
    assert!(cache.owners.get("owner").is_none());
}

#[tokio::test]
async fn a_log_that_was_pruned_past_the_cursor_drops_the_cache() {
    let (cache, _folder) = cache().await;
    renew(&cache).await;
    cache_owner(&cache, "owner");
    let mut tx = cache.db.begin().await.unwrap();
    for _ in 0..changes::KEPT {
        changes::append(&mut tx, &[Subject::Settings], b"tag").await.unwrap();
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
        cache.evict(&[Subject::User("absent".into())]);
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

#[tokio::test]
async fn an_edit_reloads_only_what_it_touched() {
    let folder = tempfile::tempdir().unwrap();
    let (service, operator) =
        Service::open(Options { data_dir: folder.path().into(), ..Options::default() }).await.unwrap();
    let resources = &service.resources;
    for name in ["edited", "other"] {
        resources
            .add(&operator, name, Location::Upstream("http://127.0.0.1:1/mcp"), ResourceEdit::default())
            .await
            .unwrap();
    }
    let mut before = service.config().await.unwrap();
    let mut kept = async || {
        let now = service.config().await.unwrap();
        let same = |name| Arc::ptr_eq(before.resources.find(name).unwrap(), now.resources.find(name).unwrap());
        let kept = [same("edited"), same("other"), Arc::ptr_eq(&before.signing_keys, &now.signing_keys)];
        before = now;
        kept
    };

    resources.edit(&operator, "edited", ResourceEdit { paused: Some(true), ..ResourceEdit::default() }).await.unwrap();
    assert_eq!(kept().await, [false, true, true]);
    service.signing_keys.rotate(&operator).await.unwrap();
    assert_eq!(kept().await, [true, true, false]);
    service.instance.change_settings(&operator, &[("key_lifetime", Some("7d"))]).await.unwrap();
    assert_eq!(kept().await, [true, true, true]);
    service.instance.change_settings(&operator, &[("issuer", Some("https://auth.example"))]).await.unwrap();
    assert_eq!(kept().await, [false, false, true]);

    let resource_id = Some(service.config().await.unwrap().resources.find("edited").unwrap().id.clone());
    service
        .credentials
        .revoke_all(&operator, CredentialFilter { resource_id, ..CredentialFilter::default() })
        .await
        .unwrap();
    assert_eq!(kept().await, [true, true, true]);

    let config = service.config().await.unwrap();
    let edited = config.resources.find("edited").unwrap();
    assert_eq!((edited.paused, edited.uri.as_str()), (true, "https://auth.example/mcp/edited"));
    assert_eq!(config.settings.key_lifetime, 7 * DAY);
}
