use futures_util::future::join_all;
use tempfile::TempDir;

use super::*;
use crate::policy::time::{DAY, Time};
use crate::store::rates;

async fn nodes<const N: usize>() -> ([Limiter; N], Clock, Db, TempDir) {
    let (folder, clock, mac_key) = (tempfile::tempdir().unwrap(), Clock::default(), Arc::new(MacKey::new(b"key")));
    let db = Db::open(None, folder.path()).await.unwrap();
    (std::array::from_fn(|_| Limiter::shared(&clock, &db, &mac_key, "calls").unwrap()), clock, db, folder)
}

/// Of `attempts` that come at once.
async fn allowed(node: &Limiter, quota: Quota, attempts: usize) -> usize {
    let outcomes = join_all((0..attempts).map(|_| async { node.take(&[quota]).await.unwrap() })).await;
    outcomes.iter().filter(|outcome| outcome.is_ok()).count()
}

async fn written(db: &Db) -> Vec<rates::Batch> {
    let mut all = Vec::new();
    for (id, latest) in rates::other_counters(&mut db.reader(), "", "calls").await.unwrap() {
        all.extend(rates::batches(&mut db.reader(), &id, 0, latest, Time::from_millis(0)).await.unwrap());
    }
    all
}

#[test]
fn no_minute_holds_more_than_the_limit() {
    let (mut windows, quota) = (Windows::default(), Quota::per_minute(&["key"], 5));
    let attempts = (0..600).map(|step| Time::from_millis(step * 700));
    let take = |now: &Time| windows.have_room(&[quota], *now).map(|()| windows.add(quota.key, MINUTE, *now, 1)).is_ok();
    let allowed: Vec<_> = attempts.filter(take).collect();
    assert!(allowed.len() >= 30, "{}", allowed.len());
    assert!(allowed.windows(6).all(|six| six[5].since(six[0]) >= MINUTE));
}

#[test]
fn a_refusal_counts_nowhere_and_says_when_to_retry() {
    let clock = Clock::default();
    let limiter = Limiter::alone(&clock);
    let (wide, narrow) = (Quota::per_minute(&["wide"], 2), Quota::per_minute(&["narrow"], 1));
    assert!(limiter.take_at_once(&[wide, narrow]).is_ok());
    clock.advance(Duration::from_secs(20));
    let exceeded = limiter.take_at_once(&[wide, narrow]).err().unwrap();
    assert!(exceeded.limit == 1 && (30..=40).contains(&exceeded.retry_after), "{}", exceeded.retry_after);
    assert!(limiter.take_at_once(&[wide]).is_ok());
    clock.advance(Duration::from_secs(40));
    assert!(limiter.take_at_once(&[narrow]).is_ok());
}

#[tokio::test]
async fn each_further_node_adds_at_most_a_tenth_and_few_calls_write() {
    for (limit, margin) in [(3, 2), (200, 40)] {
        let ((nodes, _, db, _folder), quota) = (nodes::<3>().await, Quota::per_minute(&["key"], limit));
        let at_once: usize = join_all(nodes.iter().map(|node| allowed(node, quota, 300))).await.into_iter().sum();
        assert!((limit..=limit + margin).contains(&(at_once as u32)), "{at_once} of {limit}");
        assert!(written(&db).await.len() <= 12);

        let (quota, mut in_turn) = (Quota::per_minute(&["other key"], limit), 0);
        for node in &nodes {
            in_turn += allowed(node, quota, 300).await;
        }
        assert!((limit..=limit + margin).contains(&(in_turn as u32)), "{in_turn} of {limit}");
    }
}

#[tokio::test]
async fn after_an_exchange_the_limit_is_exact_until_its_window_has_passed() {
    let ([one, other], clock, _, _folder) = nodes().await;
    let (short, long) = (Quota::per_minute(&["short"], 50), Quota::per_minute(&["long"], 50).per(DAY));
    assert_eq!([allowed(&one, short, 47).await, allowed(&one, long, 47).await], [47, 47]);
    one.give_back(&[long]);
    one.exchange().await.unwrap();
    one.give_back(&[short]);
    one.exchange().await.unwrap();
    other.exchange().await.unwrap();
    assert_eq!([allowed(&other, short, 9).await, allowed(&other, long, 9).await], [4, 4]);
    clock.advance(MINUTE);
    assert_eq!([allowed(&other, short, 99).await, allowed(&other, long, 9).await], [50, 0]);
}

#[tokio::test]
async fn a_node_that_cannot_reach_the_others_allows_its_share_and_then_does_not_decide() {
    let (([node], _, db, _folder), quota) = (nodes().await, Quota::per_minute(&["key"], 50));
    db.close().await;
    assert_eq!(allowed(&node, quota, 5).await, 5);
    assert!(matches!(node.take(&[quota]).await, Err(Error::Unavailable(_))));
}

#[tokio::test]
async fn the_database_gets_no_plain_hash_of_a_key_and_nothing_that_is_counted_here() {
    let (([node], _, db, _folder), quota) = (nodes().await, Quota::per_minute(&["sign-in", "a password"], 5));
    assert!(node.take_here(Quota::per_minute(&["own work"], 1)).is_ok());
    assert_eq!(allowed(&node, quota, 1).await, 1);
    node.exchange().await.unwrap();
    let [batch] = &written(&db).await[..] else { panic!("not one batch") };
    assert!(batch.counts.len() == 28 && !batch.counts.starts_with(&quota.key));
}
