use proptest::prelude::*;
use serde_json::value::RawValue;

use super::super::Blocked::{self, *};
use super::{Kind, Refused, read, read_all};
use crate::policy::seeded;

fn raw(json: &str) -> Box<RawValue> {
    serde_json::from_str(json).unwrap()
}

fn blocked(tool: &str, arguments: &RawValue) -> Result<(), Refused> {
    read_all(tool, arguments).map(drop)
}

/// Each line is a tool's name and its arguments.
fn calls(lines: &str) -> impl Iterator<Item = (&str, Box<RawValue>)> {
    lines.lines().filter_map(|line| line.trim().split_once(' ')).map(|(tool, arguments)| (tool, raw(arguments)))
}

fn assert_all(expected: Option<Blocked>, lines: &str) {
    let expected = expected.map_or(Ok(()), |entry| Err(Refused::Blocked(entry)));
    let wrong: Vec<_> = calls(lines).filter(|(tool, arguments)| blocked(tool, arguments) != expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Writes a tool as `name(arguments)`, and an operation with a `?` in front.
fn inner(tool: &str, arguments: &str) -> Vec<String> {
    let calls = read(tool, &[], &raw(arguments)).unwrap().into_iter();
    calls
        .map(|call| {
            let arguments = call.arguments.as_deref().map_or("", RawValue::get);
            format!("{}{}({arguments})", if call.kind == Kind::Tool { "" } else { "?" }, call.name)
        })
        .collect()
}

fn is_unreadable(tool: &str, arguments: &str) -> bool {
    matches!(blocked(tool, &raw(arguments)), Err(Refused::Unreadable(_)))
}

#[test]
fn an_operation_is_read_with_its_object() {
    let lines = r#"
        manage_account {"action":"delete"}
        account {"op":"close"}
        accountManager {"operation":"DELETE"}
        accounts.manage {"method":"remove"}
        studio_account_tool {"command":"terminate"}
        update_account {"mode":"delete"}
        user_admin {"action":"delete"}
        admin {"operation":"delete","resource":"user"}
        studio_api {"action":"delete","type":"account"}
        admin {"operation":"delete","params":{"entity":"user"}}
        gateway {"tool":"account","action":"close"}
        konto_verwalten {"aktion":"löschen"}
        kontoverwaltung {"aktion":"loeschen"}
        manage_account {"request":{"action":"delete"}}
        manage_account {"input":"{\"action\":\"delete\"}"}
        manage_account {"action":{"type":"delete"}}
        manage_account {"operations":[{"op":"get"},{"op":"delete"}]}"#;
    for (tool, arguments) in calls(lines) {
        assert_eq!(read(tool, &[], &arguments).err(), Some(Refused::Blocked(AccountDelete)), "{tool} {arguments}");
    }
    assert_all(Some(KeyCreate), r#"manage_api_keys {"action":"create"}"#);
    assert_all(Some(AccountChangePassword), r#"manage_user {"action":"reset_password"}"#);
    assert_all(Some(SocialConnect), r#"manage_twitter {"action":"Link"}"#);
    assert_all(Some(BillingAutoTopUp), r#"admin {"action":"enable","resource":"auto_top_up"}"#);
    assert_all(Some(AccountChangeEmail), r#"email {"action":"update","subject":"","body":"","new_email":"a@b.test"}"#);
    assert_all(
        Some(BillingPay),
        r#"wallet {"action":"transfer"}
        wallet {"action":"withdraw"}
        treasury {"action":"transfer","params":{"amount":5}}
        invoices {"action":"pay"}"#,
    );
}

#[test]
fn the_names_to_run_are_returned() {
    assert_eq!(inner("call_tool", r#"{"name":"x","arguments":{"name":"y"}}"#), [r#"x({"name":"y"})"#]);
    assert_eq!(inner("execute", r#"{"tool_name":" x\n"}"#), ["x()"]);
    assert_eq!(inner("execute", r#"{"toolName":"x","args":" {\"a\":1}"}"#), [r#"x({"a":1})"#]);
    assert_eq!(inner("run", r#"{"action":"delete_account"}"#), ["?delete_account()"]);
    assert_eq!(inner("keys", r#"{"action":"create_key"}"#), ["?create_key()"]);
    assert_eq!(inner("notes", r#"{"action":"search","name":"x"}"#), ["?search()"]);
    assert_eq!(inner("draw", r#"{"tool":"pen"}"#), ["?pen()"]);
    assert_eq!(inner("use_tool", r#"{"name":"x","name":"y"}"#), ["x()", "y()"]);
    assert_eq!(inner("use_tool", r#"{"name":"x","args":{},"args":[]}"#), ["x({})", "x([])"]);
    assert_eq!(inner("multi", r#"{"tools":[{"tool_slug":"x","arguments":{}},"y"]}"#), ["y()", "x({})"]);
    assert_eq!(inner("batch", r#"{"calls":[{"function":{"name":"x","arguments":"{}"}}]}"#), ["x({})"]);
}

#[test]
fn a_mention_is_no_dispatch() {
    assert_all(
        None,
        r#"create_issue {"name":"delete_account"}
        project {"name":"delete_account"}
        get_tool_schema {"tool_name":"delete_account"}
        tool_help {"tool":"delete_account"}
        list_tool_calls {"tool_name":"delete_account"}
        can_execute {"action":"delete_account"}
        list_audit_events {"action":"delete_user"}
        create_rule {"action":"delete_user"}
        run_test {"name":"delete_account","args":[]}
        run_agent {"tools":["delete_account"]}
        run_shell {"command":"git commit -m 'reset password'"}
        bash {"command":"man passwd"}
        act {"action":"click the link to reset password"}
        call_tool {"name":"list_audit_events","arguments":{"action":"delete_user"}}
        execute {"action":"create_branch","params":{"name":"delete_account"}}"#,
    );
}

#[test]
fn an_operation_on_something_else_passes() {
    assert_all(
        None,
        r#"manage_account {"action":"get"}
        manage_account {"action":"delete_note"}
        manage_bank_account {"action":"delete"}
        manage_team_users {"action":"delete"}
        manage_sharing {"action":"delete","type":"user"}
        manage_payments {"action":"list"}
        admin {"action":"get","resource":"auto_top_up"}
        admin {"steps":[{"op":"delete","resource":"note"},{"op":"get","resource":"user"}]}
        update_account {"operations":[{"op":"remove","path":"/nickname"}]}
        phone {"action":"transfer","params":{"to":"sales"}}
        manage_call {"action":"transfer","to":"sales"}"#,
    );
}

#[test]
fn no_spelling_hides_a_dispatch() {
    assert_all(
        Some(AccountDelete),
        r#"manage_account {"Action":"Delete"}
        manage_account {"\u0061ction":"\u0064elete"}
        manage_account {"ａｃｔｉｏｎ":"del\u200bete"}
        manage_account {"action":"get","action":"delete"}
        manage_account {"action":"get","ACTION ":"delete"}
        manage_account {"action":["get",["delete"]]}
        manage_account {"action":"[\"delete\"]"}
        manage_account {"action":" \t delete \u200b \u200b \u200b "}
        manage_account {"\ud800":"\udc00","action":"delete\ud800"}
        manage_account {"action":"delete","resource":"note"}
        manage_account {"action":"get","tool_name":"x","params":{"action":"delete"}}
        manage_account {"input":"\n{\"n\":NaN,\"action\":\"delete\"}"}
        run {"action":"delete account"}
        search_and_execute {"tool":"delete_account"}
        call_tool {"tool":"x","name":"delete_account"}
        call_tool {"params":{"name":"delete_account"}}
        call_tool {"name":"call_tool","arguments":{"name":"manage_account","arguments":"{\"op\":\"close\"}"}}"#,
    );
    let padded = format!(r#"{{"action":"delete{}"}}"#, "_\u{200B}".repeat(5_000));
    assert_eq!(blocked("manage_account", &raw(&padded)), Err(Refused::Blocked(AccountDelete)));
}

#[test]
fn only_the_schema_shows_that_a_dispatcher_works_on_messages() {
    let is_blocked = |parameters: &str, arguments: &str| {
        let parameters: Vec<String> = parameters.split_whitespace().map(String::from).collect();
        read("manage_email", &parameters, &raw(arguments)).is_err()
    };
    let (draft, decoy) =
        (r#"{"action":"update","subject":"a","body":"b"}"#, r#"{"action":"update","to":"a","unread":1}"#);
    assert!(!is_blocked("action subject body", draft));
    assert!(is_blocked("", draft) && is_blocked("action to", decoy));
    assert!(is_blocked("action subject body params", r#"{"action":"update","params":{"new_email":"a"}}"#));
}

#[test]
fn arguments_in_a_list_or_a_string_dispatch_too() {
    for arguments in ["null", "1e999", r#""delete_account""#, "{}", r#"{"name":1}"#] {
        assert!(inner("call_tool", arguments).is_empty(), "{arguments}");
    }
    assert_all(
        Some(AccountDelete),
        r#"manage_account [{"action":"delete"}]
        manage_account "{\"action\":\"delete\"}""#,
    );
}

#[test]
fn a_call_past_a_limit_is_unreadable() {
    let batch = |step, count| format!(r#"{{"steps":[{}]}}"#, vec![step; count].join(","));
    assert_eq!(inner("batch", &batch(r#"{"tool":"x"}"#, 100)).len(), 100);
    assert!(is_unreadable("batch", &batch(r#"{"tool":"x"}"#, 101)));
    assert_eq!(inner("browser", &batch(r#"{"action":"click"}"#, 2_000)), ["?click()"]);

    let nested = |open: &str, count| open.repeat(count) + "{}" + &"}".repeat(count);
    assert!(!is_unreadable("call_tool", &nested(r#"{"name":"call_tool","arguments":"#, 4)));
    assert!(is_unreadable("call_tool", &nested(r#"{"name":"call_tool","arguments":"#, 5)));
    assert!(is_unreadable("admin", &nested(r#"{"request":"#, 10_000)));
    assert!(is_unreadable("admin", &format!(r#"{{"op":{}{}}}"#, "[".repeat(10_000), "]".repeat(10_000))));

    let shared = format!(r#"{{"name":[{}"x"],"args":{{"a":"{}"}}}}"#, r#""x","#.repeat(20), "a".repeat(20_000));
    assert!(is_unreadable("call_tool", &shared));
    assert!(is_unreadable("call_tool", &format!(r#"{{"name":"{}"}}"#, "x".repeat(257))));
    assert!(is_unreadable("call_tool", r#"{"name":"x","arguments":"{'op':'delete'}"}"#));
}

fn any_json() -> impl Strategy<Value = String> {
    let text = r#""(action|name|tool|tools|params|arguments|resource|delete|user|\\ud800|\\"|\{|\[| |ä){0,2}""#;
    prop_oneof![text, "null|1"].prop_recursive(5, 40, 4, move |value| {
        let member = (text, value.clone()).prop_map(|(key, value)| format!("{key}:{value}"));
        prop_oneof![
            prop::collection::vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(","))),
            prop::collection::vec(value.clone(), 0..4).prop_map(|items| format!("[{}]", items.join(","))),
            value.prop_map(|value| serde_json::to_string(&value).unwrap()),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(1_000))]

    #[test]
    fn no_other_member_hides_an_operation(key in "action|name|tool|params|resource|x", other in any_json()) {
        let arguments = raw(&format!(r#"{{"{key}":{other},"action":"delete"}}"#));
        prop_assert!(blocked("manage_account", &arguments).is_err());
    }

    #[test]
    fn any_call_is_read_without_a_panic(tool in "(call|_|tool|\\.|manage|and|\\PC){0,4}", arguments in any_json()) {
        let _ = blocked(&tool, &raw(&arguments));
    }
}
