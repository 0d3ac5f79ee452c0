//! A slice has seven rows here. Each search is compared with the same question in plain SQL.

use tempfile::TempDir;

use super::*;
use crate::store::audit::{self, AuditFilter};
use crate::store::calls::Class;
use crate::store::calls::search::{self as calls, CallFilter};
use crate::store::credentials::search::{self as credentials, Concern, Order};
use crate::store::credentials::{CredentialFilter, CredentialKind, Status};
use crate::store::{Db, statement::Statement};

const DAY: i64 = 86_400_000;
const NOW: i64 = 200 * DAY;

/// Of 200 rows, three share each time. Both kinds of credential, all states and the users follow in unlike cycles.
const ROWS: [&str; 5] = [
    "INSERT INTO users (id, name, folded_name, role, created_at, disabled)
     SELECT 'usr_' || i, i, i, 'member', 0, i IN (1, 4) FROM n WHERE i < 6",
    "INSERT INTO resources (id, name, default_access, algorithm, created_at)
     SELECT 'res_' || i, i, IIF(i = 2, NULL, 'read'), 'ES256', 0 FROM n WHERE i < 3",
    "INSERT INTO credentials (id, lineage, kind, name, search_text, user_id, resource_id, scope, toolsets, limits,
                              created_at, expires_at, last_used_at, revoked_at, held)
     SELECT IIF(i % 4 = 0, 'grt_', 'key_') || age, i, IIF(i % 4 = 0, 'grant', 'key'), i, 'job ' || i || ' ',
            'usr_' || IIF(i % 47 = 0, 5, i % 5), 'res_' || (i % 3), 'read', '\"all\"', '{}',
            at, (195 + i % 23) * 86400000, i % 19 * 864000000, IIF(i % 11 = 0, at, NULL), i % 13 = 0 FROM n",
    "INSERT INTO audit (id, at, event, actor, user_id, resource_id, credential_id, detail)
     SELECT 'evt_' || age, at, 'event' || (i % 2), '', 'usr_' || (i % 5), 'res_' || (i % 3), 'key_' || (i % 7), '{}'
     FROM n",
    "INSERT INTO calls (id, at, count, user_id, username, folded_user, credential_id, credential_name,
                        folded_credential, resource_id, resource, action, unlisted, class, outcome)
     SELECT 'call_' || age, at, 1, '', i % 2, i % 2, '', '', '', '', '', i % 4, FALSE,
            IIF(i % 3 = 0, 'create', 'read'), 'ok' FROM n",
];

async fn filled() -> (Db, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(None, folder.path()).await.unwrap();
    let mut tx = db.begin().await.unwrap();
    sql!("DELETE FROM resources").run(&mut tx).await.unwrap();
    for insert in ROWS {
        let numbers = sql!(
            "WITH RECURSIVE numbers (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM numbers WHERE i < 199),
             n AS (SELECT i, i / 3 * 1000 AS at, printf('%012x%016x', i / 3 * 1000, i) AS age FROM numbers)"
        );
        numbers.then(insert).run(&mut tx).await.unwrap();
    }
    tx.commit().await.unwrap();
    (db, folder)
}

/// Follows a list to its end in pages of several sizes, with and without time, and returns how often it stopped.
async fn assert_finds(
    db: &Db,
    expected: Statement,
    page: impl AsyncFn(Option<&str>, i64, Deadline) -> (Vec<String>, Option<Stop>),
) -> usize {
    let question = expected.text.clone();
    let (expected, mut stops) = (expected.column::<String>(&mut db.reader()).await.unwrap(), 0);
    for (limit, deadline) in
        [3, 500].into_iter().flat_map(|it| [(it, Deadline::NONE), (it, Deadline(Some(Instant::now())))])
    {
        let (mut ids, mut after) = (Vec::new(), None);
        for pages in 0.. {
            assert!(pages < 300, "it goes round in circles: {question}");
            let (found, stop) = page(after.as_deref(), limit, deadline).await;
            assert!(stop.is_none() || (deadline.has_passed() && (found.len() as i64) < limit));
            stops += usize::from(stop.is_some());
            after = stop.map(|stop| stop.after).or(found.last().filter(|_| found.len() as i64 == limit).cloned());
            ids.extend(found);
            if after.is_none() {
                break;
            }
        }
        assert_eq!(ids, expected, "in pages of {limit}: {question}");
    }
    stops
}

fn some(text: &str) -> Option<String> {
    Some(text.into())
}

async fn assert_credentials(db: &Db, filter: &CredentialFilter, order: Order, rest: &'static str) -> usize {
    let now = Time::from_millis(NOW);
    let expected = filter.apply(sql!("SELECT id FROM credentials WHERE TRUE"), now).then(rest);
    assert_finds(db, expected, async |after, limit, deadline| {
        let found = credentials::find(&mut db.reader(), filter, order, after, limit, now, deadline).await.unwrap();
        (found.rows.into_iter().map(|listed| listed.credential.id).collect(), found.stop)
    })
    .await
}

#[tokio::test]
async fn a_search_of_credentials_that_stops_and_goes_on_misses_and_repeats_nothing() {
    let (db, _folder) = filled().await;
    let any = CredentialFilter::default;
    let mut filters = vec![
        any(),
        CredentialFilter { text: some("job 17"), ..any() },
        CredentialFilter { text: some("nowhere"), ..any() },
        CredentialFilter { kind: Some(CredentialKind::Grant), text: some("2"), ..any() },
        CredentialFilter { user_id: some("usr_2"), resource_id: some("res_1"), ..any() },
        CredentialFilter { user_id: some("usr_5"), ..any() },
        CredentialFilter { resource_id: some("res_0"), status: Some(Status::Revoked), ..any() },
        CredentialFilter { ids: Some(Vec::new()), ..any() },
    ];
    use Status::{Active, Expired, Held, NoAccess, OwnerDisabled, ResourcePaused, Revoked};
    for status in [Active, Expired, Held, NoAccess, OwnerDisabled, ResourcePaused, Revoked] {
        filters.push(CredentialFilter { status: Some(status), ..any() });
    }
    for (order, rest) in [
        (Order::KeysThenGrants, "ORDER BY id DESC"),
        (Order::NewestFirst, "ORDER BY SUBSTR(id, 5) DESC"),
        (
            Order::Of(Concern::Expiring),
            "AND kind = 'key' AND revoked_at IS NULL AND expires_at / 86400000 BETWEEN 201 AND 214 ORDER BY expires_at, id",
        ),
        (
            Order::Of(Concern::Unused),
            "AND kind = 'key' AND revoked_at IS NULL AND expires_at / 86400000 > 200 AND last_used_at / 86400000 <= 170
             ORDER BY last_used_at DESC, id DESC",
        ),
    ] {
        let mut stops = 0;
        for filter in &filters {
            stops += assert_credentials(&db, filter, order, rest).await;
        }
        assert!(stops > 0, "{rest}");
    }
}

#[tokio::test]
async fn a_rare_condition_is_read_along_its_own_index_and_needs_no_stop() {
    let (db, _folder) = filled().await;
    let rare = CredentialFilter { user_id: some("usr_5"), resource_id: some("res_2"), ..Default::default() };
    let (now, no_time) = (Time::from_millis(NOW), Deadline(Some(Instant::now())));
    let absent = CredentialFilter { status: Some(Status::OwnerPaused), ..Default::default() };
    for (filter, order, rows) in
        [(&rare, Order::NewestFirst, 2), (&rare, Order::Of(Concern::Unused), 0), (&absent, Order::NewestFirst, 0)]
    {
        let found = credentials::find(&mut db.reader(), filter, order, None, 50, now, no_time).await.unwrap();
        assert_eq!((found.rows.len(), found.stop.is_some()), (rows, false));
    }
}

#[tokio::test]
async fn a_search_of_the_audit_log_that_stops_and_goes_on_misses_and_repeats_nothing() {
    let (db, _folder) = filled().await;
    let any = AuditFilter::default;
    let (since, until) = (Some(Time::from_millis(10_000)), Some(Time::from_millis(50_000)));
    let keys = vec!["key_1".to_owned(), "key_3".into(), "key_none".into()];
    for (filter, condition) in [
        (
            AuditFilter { user_id: some("usr_1"), event: some("event0"), ..any() },
            "user_id = 'usr_1' AND event = 'event0'",
        ),
        (AuditFilter { credential_ids: keys.clone(), ..any() }, "credential_id IN ('key_1', 'key_3')"),
        (
            AuditFilter { credential_ids: keys, resource_id: some("res_1"), since, until, ..any() },
            "credential_id IN ('key_1', 'key_3') AND resource_id = 'res_1' AND at >= 10000 AND at < 50000",
        ),
    ] {
        let expected = sql!("SELECT id FROM audit WHERE").then(condition).then("ORDER BY id DESC");
        let stops = assert_finds(&db, expected, async |after, limit, deadline| {
            let found = audit::find(&mut db.reader(), &filter, after, limit, deadline).await.unwrap();
            (found.rows.into_iter().map(|record| record.id).collect(), found.stop)
        });
        assert!(stops.await > 0, "{condition}");
    }
}

#[tokio::test]
async fn a_search_of_calls_that_stops_and_goes_on_misses_and_repeats_nothing() {
    let (db, _folder) = filled().await;
    let of_user = || CallFilter { username: some("1"), ..CallFilter::default() };
    let until = Some(Time::from_millis(50_000));
    for (filter, condition) in [
        (CallFilter { action: some("3"), until, ..of_user() }, "action = '3' AND at < 50000"),
        (CallFilter { action: some("2"), ..of_user() }, "FALSE"),
        (CallFilter { class: Some(Class::Create), ..of_user() }, "username = '1' AND class = 'create'"),
    ] {
        let expected = sql!("SELECT id FROM calls WHERE").then(condition).then("ORDER BY id DESC");
        let stops = assert_finds(&db, expected, async |after, limit, deadline| {
            let found = calls::find(&mut db.reader(), &filter, after, limit, deadline).await.unwrap();
            (found.rows.into_iter().map(|call| call.id).collect(), found.stop)
        });
        assert!(stops.await > 0, "{condition}");
    }
}

#[tokio::test]
async fn a_summary_that_has_not_looked_at_everything_says_where_it_begins() {
    let (db, _folder) = filled().await;
    let disjoint = CallFilter { username: some("1"), action: some("2"), ..CallFilter::default() };
    for (rows, only_since) in [(5, Some(Time::from_millis(52_000))), (25, None)] {
        let (groups, since) = calls::summarize(&mut db.reader(), &disjoint, rows, 10).await.unwrap();
        assert_eq!((groups.len(), since), (0, only_since));
    }
}
