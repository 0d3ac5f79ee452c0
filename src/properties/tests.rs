//! Inputs that are near to valid ones, since random text would only ever be refused.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::{action_names, audiences, events, json, messages, redirects, secrets};
use crate::policy::seeded;

const URI: &str = "(https://|HTTP://|http://|app://|app:)(localhost|127\\.0\\.0\\.1|\\[::1\\]|é\\.example|a@b)(:80|:8)?\
                   (/|\\.|%2[eEfF5]|[a?&=é|\\\\]){0,6}";
const NAME: &str = "(delete|account|get|create|api|[kK]ey|pay|buy|credits|and|s|[_./ ]|.){0,6}";

proptest! {
    #![proptest_config(seeded(2_000))]

    #[test]
    fn no_edit_of_a_secret_passes_for_it(seed: u8, position: u8, removed in 0..3_u8, inserted in "[0-9a-fA-F=+ \né]{0,2}") {
        secrets::check(seed, position, removed, &inserted);
    }

    #[test]
    fn a_canonical_audience_names_the_same_place(uri in URI) {
        audiences::check(&uri);
    }

    #[test]
    fn a_browser_goes_only_where_the_client_registered(registered in URI, other in URI) {
        redirects::check(&registered, &other);
        redirects::check(&registered, &registered.replacen(":8", ":9", 1));
    }

    #[test]
    fn no_wrapping_or_spelling_frees_a_blocked_name(name in NAME, namespace in NAME) {
        action_names::check(&name, &namespace);
    }

    #[test]
    fn a_client_reads_the_events_that_the_gateway_read(stream in "(data|: |:|id|\r|\n|\n\n|\u{FEFF}|é){0,16}", size in 0..8_u8) {
        events::check(stream.as_bytes(), size);
    }
}

#[test]
fn an_upstream_reads_the_message_that_the_gateway_judged() {
    let accepted = Cell::new(0);
    let outcome = TestRunner::new(seeded(4_000)).run(&message(), |body| {
        accepted.set(accepted.get() + u32::from(messages::check(body.as_bytes())));
        Ok(())
    });
    outcome.unwrap();
    assert!((400..3_600).contains(&accepted.get()), "{} of the messages were accepted", accepted.get());
}

#[test]
fn one_pass_over_json_agrees_with_serde() {
    let accepted = Cell::new(0);
    let edited = (json_value(), any::<prop::sample::Index>(), 0..2_usize, prop::option::of(any::<u8>()));
    let outcome = TestRunner::new(seeded(20_000)).run(&edited, |(text, position, removed, inserted)| {
        let mut text = text.into_bytes();
        let at = position.index(text.len());
        text.splice(at..at + removed, inserted);
        accepted.set(accepted.get() + u32::from(json::check(&text)));
        Ok(())
    });
    outcome.unwrap();
    assert!((2_000..18_000).contains(&accepted.get()), "{} of the texts were accepted", accepted.get());
}

fn json_value() -> impl Strategy<Value = String> {
    const TEXT: &str = r#""([a-c é]|\\[nt"/\\]|\\u(0061|00E9|d83d|dE00)|plain words){0,4}""#;
    const KEY: &str = r#" ?"([a-z]|\\u006[12]|key [a-z])"\n?"#;
    let number = r"-?(0|[1-9][0-9]{0,3}|9{310})(\.[0-9]{1,2})?([eE][+-]?(1|308|400))?";
    prop_oneof![TEXT, number, "true|false|null"].prop_recursive(4, 40, 11, |inner| {
        let member = (KEY, inner.clone()).prop_map(|(key, value)| format!("{key}:\t{value} "));
        prop_oneof![
            prop::collection::vec(inner, 0..3).prop_map(|items| format!("[{}]", items.join(", "))),
            prop::collection::vec(member, 0..11).prop_map(|members| format!("{{{}}}", members.join(","))),
        ]
    })
}

fn message() -> impl Strategy<Value = String> {
    let method = select(&["tools/call", "Tools/Call", "tools\\/call", "resources/read", "tasks/cancel", "other"][..]);
    let usual = r#""name": "list_media", "uri": "file:///a", "taskId": "1""#;
    (method, extra_member(), extra_member(), select(&["", "\u{FEFF}", " "][..])).prop_map(
        move |(method, outer, inner, start)| {
            format!(
                r#"{start}{{"jsonrpc": "2.0", "id": 1, "method": "{method}", "params": {{{usual}{inner}}}{outer}}}"#
            )
        },
    )
}

/// Nothing, or a member that repeats or resembles one that matters.
fn extra_member() -> impl Strategy<Value = String> {
    let name = "name|Name|n\\\\u0061me|URI|task_id|ta\u{17F}kId|arguments|ARGUMENTS|method|Method|Params|ID|_meta|x";
    let value = r#""delete_account"|"tools/call"|"cut \\ud83d"|null|1\.50|\[\]|\{"b": 1e2, "a": "\\u202e"\}|\{"a": 1, "a": 2\}"#;
    let member = prop::option::of((name, value));
    member.prop_map(|member| member.map(|(name, value)| format!(r#", "{name}": {value}"#)).unwrap_or_default())
}
