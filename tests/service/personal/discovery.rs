//! What `login` refuses to follow, and what `doctor` says about it.

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::TestEnv;
use super::computer::Computer;
use super::site::Site;
use crate::harness::{Level, TestApp};
use crate::service::oauth::support::host::Host;

const RESOURCE: &str = "/.well-known/oauth-protected-resource/mcp";
const ISSUER: &str = "/.well-known/oauth-authorization-server";

/// A server that names `issuer`, and refuses every credential.
async fn protected(issuer: &str) -> Site {
    let site = Site::start().await;
    let challenge = format!("Bearer resource_metadata=\"{}\"", site.url(RESOURCE));
    site.route("/mcp", move |_| (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge.clone())]));
    site.publish(RESOURCE, json!({ "resource": site.url("/mcp"), "authorization_servers": [issuer] }));
    site
}

/// Asserts that `check` fails, and that `cause` is in its detail or advice.
async fn expect_fault(computer: &Computer, args: &[&str], check: &str, cause: &str) {
    let ran = computer.run(&[&["doctor", "--json"], args].concat(), "").await;
    let findings: Vec<Value> = serde_json::from_str(ran.expect(1, "")).unwrap();
    let found = findings.iter().find(|finding| finding["check"] == check && finding["status"] == "failed");
    assert!(found.is_some_and(|finding| finding.to_string().contains(cause)), "{check}, {cause}: {}", ran.stdout);
}

#[tokio::test]
async fn sound_servers_pass_every_check() {
    for env in [TestEnv::behind_gateway().await, TestEnv::behind_guard().await] {
        assert!(env.run("doctor", &[]).await.expect(0, "").contains("skipped  not signed in"));
        env.store_key(Level::Read).await;
        let findings = env.run("doctor", &["--json"]).await.json();
        let passed = findings.as_array().unwrap().iter().filter(|finding| finding["status"] == "ok");
        assert_eq!(passed.count(), 12, "{findings:#}");
        expect_fault(&env.computer, &[&env.app.issuer], "challenge", "this is an issuer").await;
    }
}

#[tokio::test]
async fn metadata_that_does_not_hold_together_stops_a_sign_in() {
    let (issuer, computer) = (Site::start().await, Computer::new());
    let site = protected(&issuer.url("")).await;
    let url = site.url("/mcp");
    let metadata = |token_endpoint: &str| json!({ "issuer": issuer.url(""), "token_endpoint": token_endpoint });
    issuer.publish(ISSUER, metadata(&issuer.url("/token")));
    let sound = json!({ "resource": url, "authorization_servers": [issuer.url("")] });
    let expect_refusal = async |check, cause| {
        computer.run(&["login", &url], "").await.expect(1, cause);
        expect_fault(&computer, &[&url], check, cause).await;
    };
    for (member, value, check, cause) in [
        ("resource", json!(site.url("/other")), "audience", "says that it is"),
        ("authorization_servers", json!([issuer.url("/")]), "issuer", "compare every character"),
        ("authorization_servers", json!([]), "issuer metadata", "no `authorization_servers`"),
        ("padding", json!("x".repeat(70_000)), "resource metadata", "limit of 64 KiB"),
    ] {
        let mut document = sound.clone();
        document[member] = value;
        site.publish(RESOURCE, document);
        expect_refusal(check, cause).await;
    }
    site.publish(RESOURCE, sound);
    // Not a loopback address, though it would lead to the same site.
    let exposed = |url: &str| url.replace("127.0.0.1", "0.0.0.0");
    issuer.publish(ISSUER, metadata(&exposed(&issuer.url("/token"))));
    expect_refusal("issuer", "is not https").await;
    computer.run(&["login", &exposed(&url)], "").await.expect(1, "Use https");
}

#[tokio::test]
async fn doctor_names_a_missing_challenge_an_unknown_resource_and_a_wrong_clock() {
    let (app, computer) = (TestApp::start().await, Computer::new());
    app.resource("other").await;
    let site = protected(&app.issuer).await;
    let url = site.url("/mcp");
    expect_fault(&computer, &[&url], "token endpoint", &format!("valetkey resource add NAME --uri {url}")).await;
    computer.with_token("secret", &["doctor", &url]).finish().await.expect(1, "");
    assert!(site.seen().iter().all(|seen| seen.header("authorization").is_none()));

    site.route("/mcp", |_| StatusCode::UNAUTHORIZED);
    expect_fault(&computer, &[&url], "challenge", "WWW-Authenticate").await;
    site.route("/mcp", |_| [("date", "Mon, 01 Jan 2001 00:00:00 GMT")]);
    expect_fault(&computer, &[&url], "challenge", "Anyone can use it").await;
    expect_fault(&computer, &[&url], "clock", "seconds behind the issuer's").await;
}

#[tokio::test]
async fn doctor_tells_one_fault_of_a_connection_from_another() {
    let (host, plain, computer) = (Host::start().await, Site::start().await, Computer::new());
    let root = computer.home.path().join("root.pem");
    std::fs::write(&root, &host.root_pem).unwrap();
    let (url, root) = (host.url("/mcp"), root.to_str().unwrap());
    expect_fault(&computer, &[&url], "connection", "--extra-ca-file").await;
    expect_fault(&computer, &[&url, "--extra-ca-file", root], "challenge", "404").await;
    let by_name = url.replace("127.0.0.1", "localhost");
    expect_fault(&computer, &[&by_name, "--extra-ca-file", root], "connection", "for another name").await;
    expect_fault(&computer, &[&plain.url("/mcp").replace("http", "https")], "connection", "TLS handshake").await;

    // Bound, so that the port stays ours, and not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/mcp", closed.local_addr().unwrap());
    expect_fault(&computer, &[&url], "connection", "cannot be reached").await;
}
