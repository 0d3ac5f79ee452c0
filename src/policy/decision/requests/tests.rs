use super::*;
use crate::policy::arguments::Only;
use crate::policy::catalog::{Action, differences};
use crate::policy::catalog_file;
use crate::policy::decision::{Access, Authority};
use crate::policy::scope::Level::{self, Create, Read};
use crate::policy::toolsets::Toolsets;

const CATALOG: &str = r#"
[actions.get_user]
level = "read"
route = "GET /users/{name}"
[actions.get_secrets]
level = "create"
route = "GET /users/secrets"
rate = 5
[actions.list_invoices]
level = "read"
route = "GET /invoices"
arguments.limit = { max = 100, optional = true }
[actions.list_payees]
level = "read"
route = "GET /payees"
query = ["page"]
[actions.get_invoice]
level = "read"
route = "GET /invoices/{id}"
cases = [{ when = { id = { one_of = ["7"] } }, disabled = true }]
[actions.add_invoice]
level = "create"
route = "POST /invoices"
query = ["draft"]
arguments = { amount = { max = 100, optional = true }, draft = { one_of = [true] } }
[actions.get_file]
level = "read"
route = "GET /files/{path...}"
arguments.path = { under = "public" }
[actions.get_diff]
level = "read"
route = "GET /diffs/{name}.{format}"
arguments.format = { matches = "diff|x[.]exe" }
[actions.act]
level = "create"
route = "POST /account/{action}"
[actions.drop_repo]
level = "create"
route = "DELETE /repos/{owner}/{repo}"
"#;

pub fn decide(
    catalog: &Catalog,
    level: Level,
    only: &[&str],
    request: &str,
    body: Option<&str>,
) -> Result<Permit, Denial> {
    let only = Only::parse(only.iter().copied()).unwrap();
    let given = Authority { only, ..Authority::of(level.into(), Toolsets::All) };
    let admitted = Admitted::within(&given, &Access::up_to(Some(Create)), catalog).unwrap();
    let (method, target) = request.split_once(' ').unwrap();
    admitted.permit_request(catalog, &Routed::of(catalog, method, target, [], body), None, &mut Trace::default())
}

fn catalog() -> Catalog {
    catalog_file::parse("catalog.toml", CATALOG.as_bytes()).unwrap()
}

/// Each row is a reason or `allowed`, and the requests that get it, with ` | ` between them.
#[track_caller]
fn expect(catalog: &Catalog, level: Level, only: &[&str], rows: &[(&str, &str)]) {
    for (expected, requests) in rows {
        for request in requests.split(" | ") {
            let decided = decide(catalog, level, only, request, None);
            assert_eq!(
                decided.as_ref().map_or_else(Denial::reason, |_| "allowed"),
                *expected,
                "{request}: {decided:?}"
            );
        }
    }
}

#[test]
fn a_catalog_with_routes_is_written_as_it_was_read() {
    let catalog = catalog();
    assert_eq!(catalog_file::parse("again.toml", catalog_file::render(&catalog).as_bytes()).unwrap(), catalog);
    let twice = format!("{CATALOG}[actions.other]\nlevel = 'read'\nroute = 'get /users/{{id}}'");
    assert!(catalog_file::parse("c", twice.as_bytes()).unwrap_err().contains("get_user has this route too"));
    let opened = b"[actions.farewell]\nlevel = 'create'\nroute = 'DELETE /v1/account'";
    assert!(catalog_file::parse("c", opened).unwrap_err().contains("cannot have a level"));
}

#[test]
fn another_spelling_of_a_path_needs_what_that_route_needs() {
    expect(
        &catalog(),
        Read,
        &[],
        &[
            (
                "allowed",
                "GET /users/Bob | HEAD /users/bob | GET /users/b%40b.example | GET /users/c%23 | GET /users/j%C3%BCrgen",
            ),
            (
                "insufficient_scope",
                "GET /users/secrets | HEAD /users/secrets | GET /users/SECRETS | GET /users/%73ecrets | GET /users/secrets.json \
             | GET /users/secrets. | GET /users/secrets%20 | GET /users/%C5%BFecrets | GET /users/secrets%3Fx",
            ),
            (
                "unknown_action",
                "GET /users/bob/ | GET /Users/bob | GET /users/bob%2Fkeys | POST /users/bob | GET /users",
            ),
            (
                "ambiguous_request",
                "GET /users/x/../secrets | GET /users/%2e%2e | GET /users//secrets | GET /users/secrets;x | GET /users/a%3Bb \
             | GET /users/a%5Cb | GET /users/%2573ecrets | GET /users/a%00 | GET /users/%FF | GET /users/a#b | GET users/a \
             | GET http://h/users/a | get /users/a | GET /users/a b | GET /users/%20",
            ),
        ],
    );
    assert_eq!(
        decide(&catalog(), Create, &[], "GET /users/SECRETS", None).unwrap().rates(),
        [("get_secrets".into(), 5)]
    );
    let near = decide(&catalog(), Read, &[], "GET /invoices/", None).unwrap_err();
    assert!(near.to_string().contains("Did you mean GET /invoices?"), "{near}");
    let crowded = format!("GET /invoices?{}limit=5", "&".repeat(1_000));
    expect(&catalog(), Read, &[], &[("ambiguous_request", &crowded)]);
}

#[test]
fn an_unlisted_spelling_does_not_escape_a_listed_routes_limits() {
    let open = Catalog { unknown_actions: UnknownActions::Create, ..catalog() };
    expect(
        &open,
        Create,
        &[],
        &[
            ("allowed", "GET /other | GET /invoices/8/ | GET /projects/a%2Fb"),
            ("disabled_action", "GET /invoices/7/ | GET /INVOICES/7 | GET /invoices%2F7"),
        ],
    );
    expect(&open, Read, &[], &[("insufficient_scope", "GET /other | GET /invoices/8/")]);
}

#[test]
fn a_method_override_is_refused() {
    expect(
        &catalog(),
        Read,
        &[],
        &[
            ("allowed", "GET /invoices?method=card | GET /invoices?method=get | GET /invoices?payment_method=delete"),
            (
                "ambiguous_request",
                "GET /invoices?_method=DELETE | GET /invoices?%5Fmethod=put | GET /invoices?.method=x | GET /invoices?_method[]=x \
             | GET /invoices?method=delete | GET /invoices?$httpMethod=POST | GET /invoices?X-HTTP-Method-Override=PUT \
             | GET /invoices?a=1;_method=PUT | GET /invoices?a;_method=PUT",
            ),
        ],
    );
    let with = |name, value| Routed::of(&catalog(), "GET", "/invoices?a=1", [(name, value)], None).request.is_ok();
    for name in ["X-HTTP-Method-Override", "x_http_method", "X-Method-Override", "X-Original-URL", "X-Rewrite-Url"] {
        assert!(!with(name, "/users/secrets?/invoices?a=1"), "{name}");
    }
    assert!(with("X-Original-URL", "https://api.example/invoices?a=1") && with("X-Forwarded-Method", "GET"));
    let in_body = decide(&catalog(), Create, &[], "POST /invoices?draft=true", Some(r#"{"_method": "DELETE"}"#));
    assert_eq!(in_body.unwrap_err().reason(), "ambiguous_request");
}

#[test]
fn rules_read_the_path_and_the_query_as_any_server_would() {
    expect(
        &catalog(),
        Read,
        &[],
        &[
            (
                "allowed",
                "GET /invoices | GET /invoices?limit=100 | GET /invoices?limit=5&limit=6 | GET /invoices/8 | GET /invoices/70 \
             | GET /files/public/a/b.txt | GET /files/public%2Fa | GET /diffs/a.diff",
            ),
            (
                "argument_not_allowed",
                "GET /invoices?limit=101 | GET /invoices?limit=5&limit=500 | GET /invoices?LIMIT=500 | GET /invoices?limit[0]=500 \
             | GET /invoices?a=1;limit=500 | GET /invoices?limit=1e1 | GET /invoices?limit= | GET /invoices?%6Cimit=500 \
             | GET /files/private/a | GET /files/private/a?path=public | GET /files/public/a?path=private | GET /diffs/a.x.exe",
            ),
            (
                "disabled_action",
                "GET /invoices/7 | GET /invoices/07 | GET /invoices/7.0 | GET /invoices/+7 | GET /invoices/8?id=7",
            ),
        ],
    );
}

#[test]
fn a_rule_on_a_body_that_was_not_sent_refuses_the_call() {
    let posted = |query: &str, body| decide(&catalog(), Create, &[], &format!("POST /invoices?{query}"), body);
    for query in ["draft=true", "draft=true&amount=5"] {
        assert!(posted(query, None).unwrap_err().to_string().contains("may be in the request's body"), "{query}");
    }
    assert!(posted("draft=true", Some(r#"{"amount": 5}"#)).is_ok() && posted("draft=true", Some("")).is_ok());
    for (query, body) in [
        ("draft=true&amount=5", r#"{"amount": 500}"#),
        ("draft=true&amount=500", "{}"),
        ("draft=true", r#"{"amount": 5, "amount": 500}"#),
        ("draft=true", "amount=500"),
        ("draft=true", r#"{"draft": false}"#),
        ("", r#"{"draft": true}"#),
    ] {
        assert_eq!(posted(query, Some(body)).unwrap_err().reason(), "argument_not_allowed", "{query} {body}");
    }
}

#[test]
fn a_tied_value_counts_only_where_the_route_takes_it() {
    let open = Catalog { unknown_actions: UnknownActions::Create, ..catalog() };
    expect(
        &open,
        Create,
        &["name=next.js"],
        &[
            ("allowed", "GET /users/next.js"),
            (
                "argument_not_allowed",
                "GET /users/bob | GET /users/bob?name=next.js | GET /users/next.js?name=bob | GET /invoices?name=next.js \
             | GET /other?name=next.js | DELETE /repos/a/b?name=next.js",
            ),
        ],
    );
    expect(
        &open,
        Read,
        &["page=7"],
        &[
            ("allowed", "GET /payees?page=7"),
            ("argument_not_allowed", "GET /payees | GET /payees?page=7&page=8 | GET /invoices?page=7"),
        ],
    );
    expect(&open, Read, &["customer=7"], &[("argument_not_allowed", "GET /payees?customer=7")]);
    let mut silent = open;
    silent.actions.values_mut().for_each(|action| action.query = None);
    expect(&silent, Read, &["page=7"], &[("allowed", "GET /payees?page=7")]);
    expect(&silent, Create, &["page=7"], &[("argument_not_allowed", "DELETE /repos/a/b?page=7")]);
    expect(&silent, Read, &["name=bob"], &[("argument_not_allowed", "GET /payees?name=bob")]);
}

#[test]
fn a_file_that_hands_a_limited_route_to_another_action_lifts_a_limit() {
    let before = catalog();
    let lifts = |edit: &dyn Fn(&mut Catalog)| {
        let mut after = before.clone();
        edit(&mut after);
        differences(&before, &after, &Default::default()).iter().any(|it| it.lifts_limit)
    };
    assert!(lifts(&|after| drop(after.actions.remove("get_secrets"))));
    assert!(lifts(&|after| after.actions.get_mut("get_secrets").unwrap().route = None));
    assert!(lifts(&|after| {
        let renamed = Action { level: Read, ..after.actions.remove("drop_repo").unwrap() };
        after.actions.insert("renamed".into(), renamed);
    }));
    assert!(!lifts(&|after| drop(after.actions.remove("drop_repo"))));
    let gone = with("a = { disabled = true, route = 'GET /{org}/secrets' }").actions["a"].clone();
    for (route, takes_it) in [
        ("GET /files/{name}", true),
        ("HEAD /{all...}", true),
        ("GET /files/secrets", false),
        ("GET /{org}/keys", false),
        ("POST /{org}/secrets", false),
    ] {
        assert_eq!(with(&format!("b = {{ level = 'read', route = '{route}' }}")).lets_slip(&gone), takes_it, "{route}");
    }
}

#[test]
fn the_blocklist_reads_what_a_route_leaves_open_and_needs_no_catalog() {
    expect(
        &catalog(),
        Create,
        &[],
        &[
            ("allowed", "POST /account/rename | DELETE /repos/acme/account | GET /users/delete"),
            (
                "blocked_action",
                "POST /account/delete | POST /account/%44elete | POST /account/delete.json | DELETE /v1/account",
            ),
        ],
    );
    expect(
        &Catalog::unlisted(),
        Create,
        &[],
        &[
            ("allowed", "GET /v1/account | POST /account?action=rename"),
            (
                "blocked_action",
                "DELETE /v1/account | POST /user/keys | PUT /me/password | GET /account/delete | DELETE /V1/Account/ \
             | DELETE /v1%2Faccount | DELETE /v1/account.csv | POST /account?action=delete | GET /index.php?action=delete_account",
            ),
        ],
    );
    let in_body = decide(&Catalog::unlisted(), Create, &[], "POST /rpc", Some(r#"{"method": "delete_account"}"#));
    assert_eq!(in_body.unwrap_err().reason(), "blocked_action");
}

fn with(entries: &str) -> Catalog {
    catalog_file::parse("catalog.toml", format!("[actions]\n{entries}").as_bytes()).unwrap()
}

#[test]
fn a_head_request_needs_what_the_get_route_needs_too() {
    let catalog = with("a = { level = 'read', route = 'HEAD /sync' }\nb = { level = 'create', route = 'GET /sync' }");
    expect(&catalog, Read, &[], &[("insufficient_scope", "HEAD /sync")]);
}

#[test]
fn a_parameter_with_slashes_hides_no_route_behind_it() {
    let catalog = with(
        "get_branch = { level = 'read', route = 'GET /branches/{branch...}' }
         protection = { disabled = true, route = 'GET /branches/{branch}/protection' }
         status = { level = 'read', route = 'GET /branches/{branch...}/status', arguments.branch = { under = 'fix' } }
         get_raw = { level = 'read', route = 'GET /raw/{file}' }",
    );
    expect(
        &catalog,
        Read,
        &[],
        &[
            ("allowed", "GET /branches/fix/1 | GET /branches/fix/1/status"),
            ("disabled_action", "GET /branches/main/protection | GET /branches/fix/1/protection"),
            ("argument_not_allowed", "GET /branches/main/1/status"),
        ],
    );
    assert!(decide(&catalog, Read, &[], "GET /raw/a/b", None).unwrap_err().to_string().contains("GET /raw/{file...}"));
}

#[test]
fn a_parameter_is_read_for_a_deed_unless_it_only_names_something() {
    let routes = [
        "PUT /users/{id}/{field}",
        "POST /accounts/{id}/{task}",
        "PUT /settings/{name}",
        "PUT /me/{pref}",
        "POST /accounts/{subcommand}",
        "DELETE /records/{resourcetype}/{id}",
        "DELETE /project/{projectid}",
        "POST /files/{path...}",
        "PUT /me/fields/{field}",
        "PUT /users/{id}/fields/{fieldName}",
        "POST /members/{action_name}",
        "POST /invoices/{invoiceId}",
        "POST /bills/{id...}",
        "POST /invoices/scans/{filename}",
        "DELETE /identities/{identity}",
        "POST /api/{rest...}",
        "PUT /repos/{owner}/{repo}/contents/{path...}",
        "GET /branches/{branch...}",
        "GET /compare/{basehead}",
        "DELETE /user/starred/{owner}/{repo}",
    ];
    let catalog =
        with(&routes.map(|route| format!("'{route}' = {{ level = 'create', route = '{route}' }}")).join("\n"));
    expect(
        &catalog,
        Create,
        &[],
        &[
            (
                "blocked_action",
                "PUT /me/password | PUT /me/fields/password | POST /invoices/7:pay | PUT /users/7/password \
                 | POST /accounts/7/delete | PUT /settings/password | POST /api/users/bob/keys \
                 | POST /accounts/delete | DELETE /records/users/7 | PUT /users/7/fields/password \
                 | POST /members/delete-account | POST /bills/7:pay",
            ),
            ("allowed", "DELETE /project/account | POST /files/invoices/a:pay"),
            ("allowed", "POST /invoices/scans/a:pay | DELETE /identities/account"),
            (
                "allowed",
                "PUT /users/pay/name | PUT /repos/a/b/contents/auth/password.py | GET /branches/fix/reset-password \
             | GET /compare/main...add-api-key | DELETE /user/starred/acme/account",
            ),
        ],
    );
}

#[test]
fn a_suffix_escapes_no_case_and_an_unrelated_parameter_spoils_no_rule() {
    expect(
        &catalog(),
        Read,
        &[],
        &[
            ("disabled_action", "GET /invoices/7.json | GET /invoices/7%3Fx"),
            ("allowed", "GET /invoices/8.json | GET /invoices?limit=5&labels=a;b"),
        ],
    );
    let paged = with(
        "a = { level = 'read', route = 'GET /a', query = ['page', 'page.size', 'page[]'], arguments.page = { max = 3 } }",
    );
    expect(
        &paged,
        Read,
        &[],
        &[
            ("allowed", "GET /a?page=1&page.size=10"),
            ("argument_not_allowed", "GET /a?page=1&page.x=9 | GET /a?page=1&page[]=9"),
        ],
    );
    let named =
        with("a = { level = 'read', route = 'GET /u/{id}', cases = [{ when.id.one_of = ['root'], disabled = true }] }");
    expect(&named, Read, &[], &[("disabled_action", "GET /u/root.json | GET /u/root%23x")]);
}

#[test]
fn a_body_counts_as_unseen_if_the_server_would_read_something_else() {
    let catalog = with("a = { level = 'create', route = 'POST /a', query = ['q'], arguments.q = { max = 3 } }");
    let admitted =
        Admitted::within(&Authority::of(Create.into(), Toolsets::All), &Access::up_to(Some(Create)), &catalog);
    let routed = |header, body| Routed::of(&catalog, "POST", "/a?q=1", [header], body);
    let is_allowed = |it| admitted.as_ref().unwrap().permit_request(&catalog, &it, None, &mut Trace::default()).is_ok();
    assert!(is_allowed(routed(("content-type", "application/json"), None)));
    for form in ["application/x-www-form-urlencoded", "application/json,\tapplication/x-www-form-urlencoded"] {
        assert!(!is_allowed(routed(("Content-Type", form), None)), "{form}");
    }
    let disguised = routed(("content-type", "application/json; x=multipart/"), Some(r#"{"action": "delete_account"}"#));
    assert!(
        !is_allowed(disguised) && is_allowed(routed(("content-type", "application/json; x=multipart/"), Some("{}")))
    );
    for header in [("content-type", "application/json; charset=UTF-16"), ("content-encoding", "gzip")] {
        assert!(matches!(routed(header, Some("{}")).request.unwrap().body, Body::Unseen), "{header:?}");
    }
}

#[test]
fn the_name_of_an_unlisted_request_holds_no_secret() {
    let key = format!("vk_key_{}", "5".repeat(64));
    let key = format!("{key}{:08x}", crc32fast::hash(key.as_bytes()));
    for path in ["/x;password=sesame".to_owned(), format!("/x/{}", key.replace('_', "%5F"))] {
        let name = Routed::of(&catalog(), "GET", &path, [], None).name;
        assert!(name.starts_with("GET /x") && !name.contains("sesame") && !name.contains(&key[10..40]), "{name}");
    }
}
