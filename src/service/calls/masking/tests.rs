use proptest::prelude::*;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::*;

fn masked(arguments: &Value) -> Value {
    serde_json::from_str(&masked_arguments(&to_raw_value(arguments).unwrap())).unwrap()
}

#[test]
fn every_form_compiles() {
    assert_eq!((FORMS.len(), NAMED.is_some()), (6, true));
}

#[test]
fn a_value_under_a_secrets_name_is_masked_whatever_it_is() {
    let names = "password newPassword api_key apiKey APIKEY x-api-key client_secret accessToken Authorization cookie \
                 private_key GITHUB_PAT pin cardNumber credentials";
    for name in names.split_whitespace() {
        for value in [json!("hunter2"), json!(1234), json!({ "a": "hunter2" }), json!(["hunter2"])] {
            assert_eq!(masked(&json!({ "in": [{ name: value }] })), json!({ "in": [{ name: MASK }] }), "{name}");
        }
    }
    let pairs = json!([{ "name": "DB_PASSWORD", "value": "hunter2" }, ["Cookie", "hunter2"], "--token", "hunter2"]);
    assert!(!masked(&pairs).to_string().contains("hunter2"));
}

#[test]
fn a_secret_in_a_text_is_masked_and_the_rest_stays() {
    // Put together here, so that no scanner takes them for real ones.
    let [github, openai, amazon] =
        [["ghp", "_AbCdEfGhIjKlMnOpQrStUvWxYz"], ["sk", "-proj-AbCdEfGhIjKlMnOp"], ["AK", "IAABCDEFGHIJKLMNOP"]]
            .map(|parts| parts.concat());
    let ours = format!("vk_key_{}", "0a".repeat(36));
    let pem = format!("-----BEGIN {0}-----\nAbCd\n-----END {0}-----", "RSA PRIVATE KEY");
    for (before, secret, after) in [
        ("use ", github.as_str(), " now"),
        ("(", &openai, ")"),
        ("id ", &amazon, "."),
        ("key ", &ours, "!"),
        ("a ", "eyJhIjoxfQ.eyJiIjoyfQ.c2ln", " b"),
        ("key:\n", &pem, "\nbye"),
        ("curl -H 'Authorization: ", "Bearer hunter", "' https://example.com"),
        ("with Bearer ", "abc123def", " please"),
        ("postgres://app:", "p@ss", "@db/app"),
        ("A=1\nDB_PASSWORD=", "hunter2", "\nB=2"),
        ("password: ", "two words", "\nuser: me"),
        ("{\"apiKey\": \"", "hunter2", "\", \"a\": 1}"),
        ("mysql --password ", "hunter2", " app"),
        ("ALTER USER app PASSWORD ", "'hunter2'", ";"),
        ("https://example.com/a?b=1&token=", "hunter2", "&c=2"),
        ("https://example.com/a?key=", "hunter2", ""),
        ("it is ", "q8Zr2LmX0aK7vB3nT5wY", ", ok"),
    ] {
        let text = masked(&json!({ "body": format!("{before}{secret}{after}") }));
        assert_eq!(text["body"], format!("{before}{MASK}{after}"));
    }
}

#[test]
fn what_says_what_was_changed_stays() {
    let arguments = json!({
        "path": "/srv/docs/2026/report_v2.md", "issueKey": "PROJ-123", "key": "images/a.png", "max_tokens": 100,
        "sha": "9f2c4e1a7b3d5f6081a2b3c4d5e6f708192a3b4c", "page_id": "1a2b3c4d5e6f7a8b9c0d1e2f3a4b5c6d", "keyword": "x",
        "text": "The token expired, so reset the password. A basic task_description_template, sk-learn.", "force": true,
        "to": ["a@example.com"], "url": "https://example.com/a?b=1", "author": "Dämmerung", "password": null,
    });
    assert_eq!(masked(&arguments), arguments);
    let digits = RawValue::from_string(r#"{"a": [1.10, 100000000000000000001], "b": "\ud83d"}"#.into()).unwrap();
    assert_eq!(masked_arguments(&digits), "{\"a\":[1.10,100000000000000000001],\"b\":\"\u{FFFD}\"}");
}

#[test]
fn long_arguments_are_cut_and_their_short_values_kept() {
    let long = masked(&json!({ "content": "é".repeat(1_000_000), "path": "/a" }));
    assert_eq!(long, json!({ "content": "é".repeat(500) + CUT, "path": "/a" }));
    let wide: Value = (0..50_000).map(|number| (format!("name{number}"), json!(["\u{1}".repeat(300)]))).collect();
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner, "x".repeat(900)]));
    for arguments in [wide, deep, json!(vec![1; 100_000])] {
        let kept = masked(&arguments).to_string();
        assert!(kept.len() < 2 * MAX_ARGUMENTS && kept.contains(CUT), "{}", kept.len());
    }
    let across = format!("{} {}", "x".repeat(MAX_STRING - 12), "q8Zr2LmX0aK7vB3nT5wY");
    assert!(!masked(&json!(across)).to_string().contains("q8Zr"));
}

#[test]
fn a_uri_keeps_its_path_and_loses_its_secrets() {
    let uri = "https://me:hunter2@example.com/1a2b3c4d5e6f7a8b9c0d1e2f?access_token=hunter2&page=2\u{202E}";
    assert_eq!(
        masked_uri(uri),
        "https://me:[secret]@example.com/1a2b3c4d5e6f7a8b9c0d1e2f?access_token=[secret]&page=2"
    );
}

proptest! {
    #[test]
    fn any_text_gives_json(text in "(password|key|--token |[\"'\\\\=:?&é\n ]|://|@|sk-|Bearer |1a){0,30}") {
        let kept = masked(&json!({ &text: [&text] }));
        prop_assert!(kept.is_object());
    }
}
