//! `catalog import --openapi`, and the same in the console.

use axum::Router;
use axum::routing::get;
use serde_json::json;

use super::{DOCUMENT, Shop};
use crate::harness::{Level, Location, Role, parse_catalog, render_catalog, run, serve};

#[tokio::test]
async fn operations_become_actions_that_await_review() {
    let shop = Shop::with_routes().await;
    let expected = r#"
        [actions]
        list_invoices = { level = "read", route = "GET /v1/invoices", query = ["customer"], toolset = "sales-ledger", awaits_review = true }
        add_invoice = { level = "create", route = "POST /v1/invoices", query = [], toolset = "sales-ledger", awaits_review = true }
        get_invoice = { level = "read", route = "GET /v1/invoices/{id}", query = [], awaits_review = true }
        "HEAD /v1/invoices/{id}" = { level = "read", route = "HEAD /v1/invoices/{id}", query = [], awaits_review = true }
        drop_invoice = { level = "create", route = "DELETE /v1/invoices/{id}", query = [], approval = true, awaits_review = true }
        farewell = { blocked = "account.delete", route = "DELETE /v1/account" }
        changePassword = { blocked = "account.change_password", route = "PUT /v1/settings" }"#;
    assert_eq!(render_catalog(&shop.app.catalog("shop").await), render_catalog(&parse_catalog(expected)));

    let (reader, creator) = (shop.key(Level::Read).await, shop.key(Level::Create).await);
    assert_eq!(shop.check(&reader, "GET /v1/invoices/7?x=1").await["action"], "get_invoice");
    for (key, request, expected) in [
        (&reader, "GET /v1/invoices/7?x=1", "allowed"),
        (&reader, "POST /v1/invoices", "insufficient_scope"),
        (&creator, "POST /v1/invoices", "allowed"),
        (&creator, "DELETE /v1/invoices/7", "approval_required"),
        (&creator, "PUT /v1/settings", "blocked_action"),
        (&creator, "GET /v1/other", "unknown_action"),
    ] {
        assert_eq!(shop.outcome(key, request).await, expected, "{request}");
    }

    let mut before = shop.app.catalog("shop").await;
    assert_eq!(shop.app.cli(&["catalog", "review", "shop", "--accept"]).await.as_array().unwrap().len(), 5);
    // Review suggests a toolset for the operations that have no tag.
    for action in before.actions.values_mut().filter(|action| action.awaits_review) {
        (action.awaits_review, action.toolset) = (false, action.toolset.take().or(Some("invoices".into())));
    }
    assert_eq!(render_catalog(&shop.app.catalog("shop").await), render_catalog(&before));
}

#[tokio::test]
async fn a_second_import_keeps_the_admins_choices_and_withholds_what_is_new() {
    let shop = Shop::with_routes().await;
    shop.app
        .edit_catalog("shop", |catalog| {
            let mut renamed = catalog.actions.remove("get_invoice").unwrap();
            (renamed.route, renamed.rate) = (Some("GET /v1/invoices/{id...}".parse().unwrap()), Some(9));
            catalog.actions.insert("read_invoice".into(), renamed);
            catalog.actions.get_mut("drop_invoice").unwrap().approval = false;
            catalog.actions.get_mut("add_invoice").unwrap().disabled = true;
        })
        .await;
    let chosen = shop.app.catalog("shop").await;
    assert_eq!(shop.import(DOCUMENT, &[]).await.json()["added"], json!([]));
    assert_eq!(shop.app.catalog("shop").await, chosen);

    let next = json!({ "openapi": "3.0.3", "paths": {
        "/bills": { "post": { "operationId": "add_invoice" } },
        "/invoices/search": { "post": { "operationId": "list_invoices" } },
        "/exports": { "get": { "operationId": "export_all" } },
        "/goodbye": { "post": { "operationId": "farewell" } },
        "/elsewhere": { "$ref": "other.yaml#/paths/x" },
    } });
    let merged = shop.import(&next.to_string(), &["--prefix", "v1/"]).await.json();
    assert_eq!(merged["changed"], json!(["add_invoice", "farewell", "list_invoices"]));
    assert!(merged["skipped"][0].as_str().unwrap().contains("another file"), "{merged}");
    assert!(merged["missing"].as_array().unwrap().contains(&json!("read_invoice")), "{merged}");
    let (reader, creator) = (shop.key(Level::Read).await, shop.key(Level::Create).await);
    for (request, expected) in [
        ("POST /v1/bills", "disabled_action"),
        ("POST /v1/invoices/search", "disabled_action"),
        ("GET /v1/exports", "disabled_action"),
        ("POST /v1/goodbye", "blocked_action"),
        ("DELETE /v1/invoices/7", "allowed"),
    ] {
        assert_eq!(shop.outcome(&creator, request).await, expected, "{request}");
    }
    shop.app.cli(&["catalog", "review", "shop", "--accept"]).await;
    assert_eq!(shop.outcome(&reader, "GET /v1/exports").await, "allowed");
    assert_eq!(shop.outcome(&reader, "POST /v1/invoices/search").await, "insufficient_scope");
}

#[tokio::test]
async fn no_limit_is_lost_when_operations_move_or_their_parameters_change() {
    let shop = Shop::open().await;
    let chosen = r#"[actions]
        get_file = { level = "read", route = "GET /api/files/{name}" }
        get_secrets = { disabled = true, route = "GET /api/files/secrets" }
        get_user = { level = "read", route = "GET /api/users/{id...}", cases = [{ when.id.one_of = ["root"], disabled = true }] }
        list = { level = "read", route = "GET /api/list", query = ["limit"], arguments.limit = { max = 5, optional = true } }
        orders = { level = "read", route = "GET /api/customers/{customer}/stores/{store}" }
        admin = { disabled = true, route = "GET /api/admin/{page}" }
        status = { level = "read", route = "GET /api/status" }
        purge = { level = "read" }"#;
    shop.app.edit_catalog("shop", |catalog| *catalog = parse_catalog(chosen)).await;
    let document = "openapi: 3.1.0\npaths:
        /files/{name}: {get: {operationId: get_file}}
        /secrets: {get: {operationId: get_secrets}}
        /v2/users/{person}: {get: {operationId: get_user}}
        /list: {get: {operationId: list, parameters: [{name: per_page, in: query}]}}
        /stores/{s}/customers/{c}: {get: {operationId: orders}}
        /admin/status: {get: {operationId: status}}
        /cache: {delete: {operationId: purge}}";
    shop.import(document, &["--prefix", "/api"]).await.json();
    let reader = shop.key(Level::Read).await;
    for request in
        ["GET /api/files/secrets", "GET /api/v2/users/root", "GET /api/list?per_page=500", "DELETE /api/cache"]
    {
        assert_eq!(shop.outcome(&reader, request).await, "disabled_action", "{request}");
    }
    assert_eq!(shop.outcome(&reader, "GET /api/admin/status").await, "disabled_action");
    assert_eq!(shop.outcome(&reader, "GET /api/v2/users/a/b").await, "allowed");
    assert!(render_catalog(&shop.app.catalog("shop").await).contains("GET /api/stores/{s}/customers/{c}"));
    assert!(shop.app.cli(&["catalog", "review", "shop"]).await.to_string().contains("lacks the parameter limit"));

    let before = shop.app.catalog("shop").await;
    shop.import(document, &[]).await.json();
    assert_eq!(shop.app.catalog("shop").await, before);

    shop.app
        .edit_catalog("shop", |catalog| *catalog = parse_catalog(&format!("follow_upstream = true\n{chosen}")))
        .await;
    shop.import(document, &[]).await.json();
    assert_eq!(shop.outcome(&reader, "GET /api/list?per_page=500").await, "disabled_action");
}

#[tokio::test]
async fn a_limit_holds_when_parameters_change_places_or_its_route_moves_too() {
    let shop = Shop::open().await;
    let chosen = r#"unknown_actions = "deny"
        [actions]
        swapped = { level = "read", route = "GET /a/{customer}/{store}", arguments.customer.one_of = ["7"] }
        renamed = { level = "read", route = "GET /b/{customer}/{store}", arguments.customer.one_of = ["7"] }
        labels = { level = "read", route = "GET /projects/{name}/labels", arguments.name.one_of = ["web"] }
        admin = { disabled = true, route = "GET /admin/{page}" }
        under_old = { level = "read", route = "GET /one" }
        under_new = { level = "read", route = "GET /two" }
        crossed = { level = "read", route = "GET /{language}/home" }
        help = { level = "read", route = "GET /admin/help" }"#;
    shop.app.edit_catalog("shop", |catalog| *catalog = parse_catalog(&chosen.replace("GET ", "GET /api"))).await;
    let document = "openapi: 3.1.0\npaths:
        /v2/a/{store}/{customer}: {get: {operationId: swapped}}
        /v2/b/{s}/{c}: {get: {operationId: renamed}}
        /repos/{repo}/labels: {get: {operationId: labels, parameters: [{name: name, in: query}]}}
        /v2/admin/{page}: {get: {operationId: admin}}
        /admin/secrets: {get: {operationId: under_old}}
        /v2/admin/secrets: {get: {operationId: under_new}}
        /v2/admin/home: {get: {operationId: crossed}}
        /v2/admin/help: {get: {operationId: help}}";
    shop.import(document, &["--prefix", "/api"]).await.json();
    let reader = shop.key(Level::Read).await;
    for (request, outcome) in [
        ("GET /api/v2/a/999/7", "disabled_action"),
        ("GET /api/v2/b/7/999", "disabled_action"),
        ("GET /api/repos/secret/labels?name=web", "disabled_action"),
        ("GET /api/admin/secrets", "disabled_action"),
        ("GET /api/v2/admin/secrets", "disabled_action"),
        ("GET /api/v2/admin/home", "disabled_action"),
        ("GET /api/v2/admin/help", "allowed"),
    ] {
        assert_eq!(shop.outcome(&reader, request).await, outcome, "{request}");
    }
    shop.app.cli(&["catalog", "review", "shop", "--accept"]).await;
    assert_eq!(shop.outcome(&reader, "GET /api/v2/a/7/999").await, "argument_not_allowed");
    assert_eq!(shop.outcome(&reader, "GET /api/v2/a/999/7").await, "allowed");
}

#[tokio::test]
async fn every_choice_follows_a_new_prefix() {
    let shop = Shop::open().await;
    let document = |server: &str| {
        format!(
            "openapi: 3.1.0\nservers: [{{url: {server}}}]\npaths:
            /reports: {{get: {{}}}}
            /files/{{name}}: {{get: {{}}}}
            /teams/{{team}}/users/{{id}}: {{delete: {{}}}}
            /repos/{{owner}}/{{repo_name}}: {{get: {{operationId: get_repository}}}}"
        )
    };
    shop.import(&document("/v1"), &[]).await.json();
    let chosen = r#"follow_upstream = true
        [actions]
        "GET /v1/reports" = { disabled = true, route = "GET /v1/reports" }
        "GET /v1/files/{name}" = { level = "read", route = "GET /v1/files/{name}" }
        "DELETE /v1/teams/{team}/users/{id}" = { level = "read", route = "DELETE /v1/teams/{team}/users/{id}" }
        repo = { level = "read", route = "GET /v1/repos/{owner}/{repo}", arguments.repo.one_of = ["web"] }
        export = { disabled = true, route = "GET /v1/files/export" }
        health = { level = "read", route = "GET /health" }"#;
    shop.app.edit_catalog("shop", |catalog| *catalog = parse_catalog(chosen)).await;
    let reader = shop.key(Level::Read).await;
    for (flags, prefix) in [(&[][..], "/v2"), (&["--prefix", "api/v2/"], "/api/v2"), (&["--prefix", "/"], "")] {
        let merged = shop.import(&document("/v2"), flags).await.json();
        assert_eq!((&merged["added"], merged["changed"].as_array().unwrap().len()), (&json!([]), 5), "{merged}");
        for (request, outcome) in [
            ("GET ~/reports", "disabled_action"),
            ("GET ~/files/export", "disabled_action"),
            ("GET ~/files/a", "allowed"),
            ("GET /v1/files/a", "unknown_action"),
            ("DELETE ~/teams/1/users/2", "allowed"),
            ("GET ~/repos/a/web", "allowed"),
            ("GET ~/repos/a/secret", "argument_not_allowed"),
            ("GET /health", "allowed"),
        ] {
            assert_eq!(shop.outcome(&reader, &request.replace('~', prefix)).await, outcome, "{request} at {prefix}");
        }
    }

    let another_api = "openapi: 3.1.0\npaths: {/reports: {get: {}}, /orders: {get: {}}}";
    assert_eq!(shop.import(another_api, &["--prefix", "/other"]).await.json()["changed"], json!([]));
}

#[tokio::test]
async fn swagger_and_awkward_documents_are_read_and_a_faulty_one_changes_nothing() {
    let shop = Shop::open().await;
    let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for (document, cause) in [
        ("", "no OpenAPI document"),
        ("<html>Sign in</html>", "no OpenAPI document"),
        ("{\"openapi\": \"3.1.0\",\n \"paths\": }", "line 2"),
        ("openapi: 3.1.0\npaths: [\n", "not valid YAML"),
        ("openapi: 3.1.0\npaths: {}", "no operations"),
        ("openapi: 3.1.0\npaths: {}\npaths: {}", "paths at line 3"),
        ("openapi: 3.1.0\npaths: {/a: {get: {$ref: other.yaml}}}", "another file"),
        (
            "openapi: 3.1.0\nservers: [{url: '/{a}', variables: {a: {default: '{b}{b}'}, b: {default: x}}}]\npaths: {/a: {get: {}}}",
            "text between",
        ),
        (&format!("openapi: 3.1.0\na0: &a0 [x]\n{bomb}"), "not valid YAML"),
    ] {
        let ran = shop.import(document, &[]).await;
        assert!(ran.code == 1 && ran.stderr.contains(cause), "{document}: {}", ran.stderr);
    }
    assert!(shop.app.catalog("shop").await.actions.is_empty());

    let swagger = "\u{FEFF}swagger: 2.0\r\nx: 12345678901234567890123456\r\nbasePath: /api\r\npaths:\r\n  /a/{x}: {get: {operationId: same}}\r\n  \
        /a/{y}: {get: {operationId: delete_account}}\r\n  /b: {get: {operationId: same, parameters: [{name: q, in: qery}]}}\r\n  '/#Action=X': {get: {}}\r\n  \
        /c/{path}: {get: {parameters: [{name: path, in: path, x-multi-segment: true}]}}\r\n";
    assert_eq!(shop.import(swagger, &[]).await.json()["skipped"].as_array().unwrap().len(), 3);
    let reader = shop.key(Level::Read).await;
    for (request, expected) in
        [("GET /api/a/1", "blocked_action"), ("GET /api/b", "allowed"), ("GET /api/c/d/e", "allowed")]
    {
        assert_eq!(shop.outcome(&reader, request).await, expected, "{request}");
    }
}

#[tokio::test]
async fn the_console_imports_a_large_document_and_keeps_a_route_that_it_blocks() {
    let shop = Shop::open().await;
    shop.app.user("admin", Role::Admin).await;
    let admin = shop.app.signed_in("admin").await;
    let form = admin.get("/admin/resources/shop/import").await.form("#openapi");
    let upload = async |document: &str| {
        let part = |headers: &str| format!("--edge\r\nContent-Disposition: form-data; {headers}\r\n\r\n");
        let (csrf, file) = (part("name=\"csrf\""), part("name=\"document\"; filename=\"api.yaml\""));
        let body = format!("{csrf}{}\r\n{file}{document}\r\n--edge--\r\n", form.value("csrf").unwrap());
        let request = shop.app.post(form.action.path()).header("content-type", "multipart/form-data; boundary=edge");
        admin.follow(admin.send(request.body(body)).await).await
    };
    assert!(upload("title: none").await.expect(400).text().contains("api.yaml is no OpenAPI document"));
    let large = json!({ "openapi": "3.1.0", "info": "x".repeat(5 << 20), "paths": {
        "/{path+}": { "get": { "operationId": "get_any" } },
        "/leave": { "get": { "operationId": "leave" } },
    } });
    let tools = upload(&large.to_string()).await.expect(200);
    assert!(tools.text().contains("New: 2.") && tools.text().contains("GET /{path...}"), "{}", tools.text());

    assert!(tools.body.contains("href=\"/admin/resources/shop/review\""));
    let key_page =
        admin.submit(&admin.get("/keys/new?resource=shop").await.form("[name=expires]").set("name", "a")).await;
    assert!(
        key_page.text().contains("Send this header") && !key_page.text().contains("claude mcp"),
        "{}",
        key_page.text()
    );

    let (form, reader) = (tools.form("#change").set("tool", "leave"), shop.key(Level::Read).await);
    assert!(
        admin.submit(&form.clone().set("do", "remove")).await.expect(400).text().contains("another route would take")
    );
    admin.submit(&form.set("do", "block").set("blocked", "account.delete")).await.expect(303);
    assert_eq!(shop.outcome(&reader, "GET /leave").await, "blocked_action");
    let moved =
        "[actions]\nget_any = { level = 'read', route = 'GET /{p...}' }\nleave = { blocked = 'account.delete' }";
    let asked = admin.get("/admin/resources/shop/import").await.form("[name=catalog]").set("catalog", moved);
    admin.submit(&admin.submit(&asked).await.expect(200).form("#confirm")).await.expect(303);
    assert_eq!(shop.outcome(&reader, "GET /leave").await, "blocked_action");
}

#[tokio::test]
async fn an_api_that_is_given_as_an_upstream_is_pointed_to_forward_auth() {
    let shop = Shop::open().await;
    let api = serve(Router::new().route("/", get(async || "{}"))).await;
    let added = run(shop.app.database.command().args(["resource", "add", "api", "--upstream", &api]), "").await;
    assert!(added.stderr.contains("--uri") && added.stderr.contains("forward-auth"), "{}", added.stderr);

    shop.app.resource_at("proxied", Location::Upstream(&api), None).await;
    let line = ["catalog", "import", "proxied", "--openapi", "-"];
    assert!(run(shop.app.database.command().args(line), DOCUMENT).await.stderr.contains("carries only MCP"));
}
