use proptest::prelude::*;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::*;

fn masked(arguments: &Value) -> Value {
    serde_json::from_str(&masked_arguments(&to_raw_value(arguments).unwrap())).unwrap()
}

#[test]
fn a_value_under_a_secrets_name_is_masked_whatever_it_is() {
    let names = "password newPassword api_key apiKey APIKEY x-api-key client_secret accessToken Authorization cookie \
                 private_key GITHUB_PAT pin cardNumber credentials secretValue SecretString DB_PASSWORD_PROD \
                 SECRET_KEY_BASE STRIPE_KEY password_confirmation";
    for name in names.split_whitespace() {
        for value in [json!("hunter2"), json!(1234), json!({ "a": "hunter2" }), json!(["hunter2"])] {
            assert_eq!(masked(&json!({ "in": [{ name: value }] })), json!({ "in": [{ name: MASK }] }), "{name}");
        }
    }
    let pairs = json!([
        { "name": "DB_PASSWORD", "value": "hunter2" }, ["token", "hunter2"], { "source": "x = \"hunter2LmX0aK7vB3nT5wY\"" }, "--token", "hunter2",
        { "element": "API key field", "text": "hunter2" }, { "selector": "#password", "value": "hunter2" },
    ]);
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
        ("env: TOKEN = ", "hunter2", ""),
        ("PRIVATE_KEY=\"", "one\ntwo", "\""),
        ("password='", "$(x9!abc", "'"),
        ("auth: ", "fix", " the login"),
        ("secret: ", "|+ # c\n  one\n\n  two", "\nuser: me"),
        ("a basic ", "dXNlcjpwYXNz", " b"),
        ("curl \\\n  -u 'a:", "two words", "' && docker run -u 1000:1000 img"),
        ("mysql -p\"", "two words", "\" app -port"),
        ("password: ", "two words", "\nuser: me"),
        ("a:\n  password: ", "|\n    one\n    two", "\n  user: me"),
        ("echo pass: ", "ok", " && rm -rf /srv/data"),
        ("TOKEN=", "hun;ter&2x", "&& rm -rf /srv/data"),
        ("TOKEN=\"", "unclosed", " rm -rf /srv/data"),
        ("Server=db;Password=", "hunter2", ";User ID=app"),
        ("password: str = \"", "hunter2", "\""),
        ("password := \"", "hunter2", "\""),
        ("'password' => '", "hunter2", "',"),
        ("os.environ[\"API_TOKEN\"] = \"", "hunter2", "\""),
        ("<password>", "two words", "</password>"),
        ("send x-auth: ", "Basic abc", " and more"),
        ("curl -s -u admin:", "hunter2", " https://example.com"),
        ("mysql -u app -p", "hunter2", " app"),
        ("sshpass -p ", "hunter2", " ssh host"),
        ("app:", "hunter2", "@tcp(db)/app"),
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
        "args": ["auth", "logout"], "files": [".env.secret", "/srv/sk-learn-2024-results-of-march.csv"],
        "paths": ["/q8Zr2LmX0aK7vB3nT5wY"], "branch": "pk-JIRA-1234-fix-login", "title": "a basic 3-bedroom flat",
        "command": "docker run -v /srv/secrets:/run/secrets img; TOKEN=$(cat /etc/passwd); cat secret://db",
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
    let mut crowded: Value = (0..40).map(|number| (format!("a{number}"), json!("x".repeat(250)))).collect();
    crowded["path"] = "/a".repeat(200).into();
    assert_eq!(masked(&crowded)["path"], crowded["path"]);
    assert_eq!(masked(&json!([[[[vec![1; LARGE]]]]])), json!([[[CUT]]]));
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
    for uri in ["secret://prod/db", "vault:secret:db"] {
        assert_eq!(masked_uri(uri), uri);
    }
    for (before, after) in [
        ("https://", "@example.com/a.git"),
        ("x://a/api/webhooks/1/", ""),
        ("x://a/bot1:", "/send"),
        ("file:///srv/token=", "/../../etc/passwd"),
        ("jdbc:sqlserver://db;user=sa;password=", ""),
        ("odbc:Pwd=", ";Server=db"),
    ] {
        assert_eq!(masked_uri(&format!("{before}{}{after}", "ab".repeat(12))), format!("{before}{MASK}{after}"));
    }
}

proptest! {
    #[test]
    fn any_text_gives_json(text in "(password|key|--token |[\"'\\\\=:?&é\n ]|://|@|[|<>\r;]|sk-|Bearer |1a){0,30}") {
        let kept = masked(&json!({ &text: [&text] }));
        prop_assert!(kept.is_object());
    }
}
