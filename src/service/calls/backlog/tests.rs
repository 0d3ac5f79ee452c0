use super::*;
use crate::service::model::{ALLOWED, Ending};

const START: Time = Time::from_seconds(1_000_000);

/// Adds calls as a node does, and keeps what a database would hold.
#[derive(Default)]
struct Node {
    backlog: Backlog,
    rows: HashMap<String, CallRow>,
    made: usize,
}

impl Node {
    fn call(&mut self, credential: &str, action: &str, outcome: &'static str, now: Time) {
        let ids = (credential, credential.split('/').next().unwrap());
        let kind = Kind { resource_id: "res", action, class: Class::Read, ending: Ending::of(outcome) };
        let row = || {
            self.made += 1;
            let [user_id, username, credential_name, resource] = Default::default();
            let [client_id, prompt, via, cause, address, trace_id] = Default::default();
            CallRow {
                id: self.made.to_string(),
                at: now,
                last_at: None,
                count: 1,
                credential_id: credential.into(),
                resource_id: "res".into(),
                action: action.into(),
                uri: Some("file:///a".into()),
                unlisted: false,
                class: Class::Read,
                outcome: outcome.into(),
                error_code: None,
                micros: Some(1),
                user_id,
                username,
                credential_name,
                client_id,
                resource,
                prompt,
                via,
                cause,
                address,
                trace_id,
            }
        };
        assert!(!matches!(self.backlog.add(ids, kind, now, now, row), Kept::Lost));
    }

    fn flush(&mut self, now: Time) {
        let (singles, counts) = self.backlog.take(now);
        let rows = singles.chain(counts.into_iter().map(|(row, _)| row)).map(|unwritten| unwritten.row());
        self.rows.extend(rows.map(|row| (row.id.clone(), row)));
    }

    /// Its rows, and the calls that they stand for.
    fn of(&self, credential: &str) -> (usize, i64) {
        let counts = || self.rows.values().filter(|row| row.credential_id.starts_with(credential)).map(|row| row.count);
        (counts().count(), counts().sum())
    }

    /// Calls `each` every millisecond, and flushes five times a second.
    fn run(&mut self, millis: u64, mut each: impl FnMut(&mut Self, u64, Time)) {
        for milli in 0..millis {
            let now = START + Duration::from_millis(milli);
            each(self, milli, now);
            if milli % 200 == 0 {
                self.flush(now);
            }
        }
        self.flush(START + Duration::from_millis(millis));
    }
}

#[test]
fn a_flood_leaves_its_burst_and_then_one_exact_count_a_minute() {
    let mut node = Node::default();
    node.run(180_000, |node, _, now| node.call("loud", "list", ALLOWED, now));
    assert_eq!(node.of("loud"), (1_002 + 3, 180_000));
    let mut counts = node.rows.values().filter(|row| row.count > 1);
    assert!(counts.all(|row| row.uri.is_none() && row.micros.is_none() && row.last_at < Some(row.at + 2 * MINUTE)));
}

#[test]
fn two_calls_a_second_are_never_counted_and_ten_are() {
    let mut node = Node::default();
    node.run(600_000, |node, milli, now| {
        for (credential, interval) in [("steady", 500), ("fast", 100)] {
            if milli % interval == 0 {
                node.call(credential, "list", ALLOWED, now);
            }
        }
    });
    assert_eq!(node.of("steady"), (1_200, 1_200));
    assert!(matches!(node.of("fast"), (1_200..1_300, 6_000)), "{:?}", node.of("fast"));
}

#[test]
fn a_quiet_credential_keeps_each_record_beside_a_flood_of_many() {
    let mut node = Node::default();
    node.run(60_000, |node, milli, now| {
        (0..3).for_each(|turn| node.call(&format!("loud {}", (3 * milli + turn) % 60), "list", ALLOWED, now));
        if milli % 1_000 == 999 {
            (0..2).for_each(|_| node.call("quiet", "list", ALLOWED, now));
        }
    });
    assert_eq!(node.of("quiet"), (120, 120));
    assert!(matches!(node.of("loud"), (..=16_200, 180_000)), "{:?}", node.of("loud"));
}

#[test]
fn one_users_flood_leaves_anothers_credential_its_whole_burst() {
    let mut node = Node::default();
    for (keys, calls) in [(0..8, 1_050), (8..200, 50)] {
        keys.for_each(|key| (0..calls).for_each(|_| node.call(&format!("loud/{key}"), "list", ALLOWED, START)));
    }
    (0..1_000).for_each(|_| node.call("other", "list", ALLOWED, START));
    node.flush(START);
    assert_eq!((node.of("other"), node.of("loud").1), ((1_000, 1_000), 8 * 1_050 + 192 * 50));
}

#[test]
fn invented_names_make_few_rows_and_hide_no_other_outcome() {
    let mut node = Node::default();
    node.run(50_000, |node, milli, now| {
        node.call("loud", &format!("tool_{milli}"), "unknown_action", now);
        if milli == 40_000 {
            node.call("loud", "delete_account", "blocked_action", now);
        }
    });
    assert_eq!(node.of("loud"), (1_002 + MAX_COUNTS + 2, 50_001));
    assert!(node.rows.values().any(|row| row.action == "delete_account" && row.uri.is_some()));
}

#[test]
fn many_endings_call_for_a_batch_long_before_one_is_lost() {
    let mut node = Node::default();
    node.call("key", "draw", ALLOWED, START);
    let row = node.backlog.singles[0].row();
    while !node.backlog.is_full() {
        assert!(node.backlog.add_ending(&row));
    }
    assert!(node.backlog.singles.len() < MAX_SINGLES / 2);
}

#[test]
fn what_has_gone_quiet_is_forgotten() {
    let mut node = Node::default();
    (0..5_000).for_each(|_| node.call("loud", "list", ALLOWED, START));
    node.flush(START + 10 * MINUTE);
    assert_eq!((node.of("loud").1, node.backlog.credentials.len(), node.backlog.users.len()), (5_000, 0, 0));
}
