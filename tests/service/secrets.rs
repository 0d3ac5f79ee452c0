//! A copy of the database or the log yields no secret, and the master key is never replaced.

use serde_json::{Value, json};

use crate::harness::{Browser, CHALLENGE, Database, PASSWORD, Process, REDIRECT_URI, VERIFIER, http_client, run, send};

/// Every byte of the SQLite files, or every row of every PostgreSQL table.
async fn contents(database: &Database) -> Vec<u8> {
    let Some(url) = database.postgres_url() else {
        let files = std::fs::read_dir(database.folder()).unwrap();
        return files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    };
    let pool = sqlx::PgPool::connect(url).await.unwrap();
    let tables = "SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = 'public'";
    let mut rows = Vec::new();
    for table in sqlx::query_scalar::<_, String>(tables).fetch_all(&pool).await.unwrap() {
        let all = sqlx::AssertSqlSafe(format!("SELECT CAST(whole AS TEXT) FROM {table} whole"));
        rows.extend(sqlx::query_scalar::<_, String>(all).fetch_all(&pool).await.unwrap());
    }
    rows.concat().into_bytes()
}

fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
}

/// A secret as text and, where it spells bytes, as those bytes; each also in the hex of a PostgreSQL dump.
fn spellings(secret: &str) -> Vec<Vec<u8>> {
    use base64::prelude::*;
    // The random part. An underscore in a token's signature ends no prefix.
    let body = match secret.strip_prefix("vk_") {
        Some(kind_and_body) => kind_and_body.split_once('_').unwrap().1,
        None => secret.rsplit('.').next().unwrap(),
    };
    let bytes = hex::decode(body).ok().or_else(|| BASE64_URL_SAFE_NO_PAD.decode(body).ok());
    let forms = [Some(body.as_bytes().to_vec()), bytes.and_then(|bytes| bytes.get(..16).map(Vec::from))];
    forms.into_iter().flatten().flat_map(|form| [hex::encode(&form).into_bytes(), form]).collect()
}

#[tokio::test]
async fn no_secret_reaches_the_database_or_the_log() {
    let database = Database::create().await;
    let mut server = Process::serve(&database, &[]).await;
    let setup_link = server.line_with("/setup?token=").await;
    let mut secrets = vec![PASSWORD.to_owned(), VERIFIER.into(), setup_link.split_once("token=").unwrap().1.into()];
    let mut keep = |value: &Value| {
        secrets.push(value.as_str().unwrap().rsplit("token=").next().unwrap().into());
        secrets.last().unwrap().clone()
    };
    let (http, url) = (http_client(), server.url.clone());
    let post = async |path: &str, form: &[(&str, &str)]| send(http.post(format!("{url}{path}")).form(form)).await;
    let cli =
        async |line: &str, stdin: &str| run(database.command().arg("--json").args(line.split(' ')), stdin).await.json();

    let browser = Browser::new(&url, &url);
    let form = browser.get(&setup_link).await.expect(200).form("[name=password]");
    browser.submit(&form.set("username", "admin").set("password", PASSWORD)).await.expect(303);
    let session = browser.cookies().into_values().find(|cookie| cookie.starts_with("vk_ses_"));
    keep(&json!(session));
    // People type their password where the name belongs.
    Browser::new(&url, &url).sign_in(PASSWORD, &keep(&json!("a wrong password"))).await;
    keep(&cli("user add invited", "").await["link"]);
    cli("user add member --password-stdin", &keep(&json!("the member's password"))).await;

    let resource = cli("resource add studio --uri https://studio.example/mcp --access create", "").await;
    let (resource_id, resource_secret) = (resource["client_id"].as_str().unwrap(), keep(&resource["client_secret"]));
    let made = cli("key create --user admin --resource studio --scope create", "").await;
    let key = keep(&made["key"]);
    let machine = cli("client add machine --resource studio --scope read", "").await;
    let (machine_id, machine_secret) = (machine["client_id"].as_str().unwrap(), keep(&machine["client_secret"]));
    let grant = ("grant_type", "client_credentials");
    keep(
        &post("/token", &[grant, ("client_id", machine_id), ("client_secret", &machine_secret)]).await.json()["access_token"],
    );
    // Refusals are recorded, and these have a secret in the wrong place.
    post("/token", &[grant, ("client_id", &machine_secret), ("client_secret", machine_id)]).await.expect(401);
    let misplaced = format!("https://studio.example/{key}");
    post("/token", &[grant, ("client_id", machine_id), ("client_secret", &machine_secret), ("resource", &misplaced)])
        .await
        .expect(400);

    let registration = json!({ "redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "none" });
    keep(&send(http.post(format!("{url}/register")).json(&registration)).await.json()["registration_access_token"]);
    let app = cli(&format!("client add app --public --redirect-uri {REDIRECT_URI}"), "").await;
    let client = ("client_id", app["client_id"].as_str().unwrap());
    let request = format!(
        "/authorize?response_type=code&client_id={}&code_challenge={CHALLENGE}&code_challenge_method=S256",
        client.1
    );
    let code = keep(&json!(browser.allow(&request, "create").await));
    let tokens =
        post("/token", &[("grant_type", "authorization_code"), client, ("code", &code), ("code_verifier", VERIFIER)])
            .await
            .json();
    let (access_token, refresh_token) = (keep(&tokens["access_token"]), keep(&tokens["refresh_token"]));
    keep(
        &post("/token", &[("grant_type", "refresh_token"), client, ("refresh_token", &refresh_token)]).await.json()["refresh_token"],
    );
    let device = post("/device_authorization", &[client]).await.json();
    keep(&device["device_code"]);
    let user_code = keep(&device["user_code"]);
    keep(&json!(user_code.replace('-', "")));

    let arguments = json!({ "note": keep(&json!("words for the approver alone")) });
    for token in [&key, &access_token] {
        let call = json!({ "token": token, "action": "render", "arguments": arguments, "cost": { "items": [{ "label": "film", "amount": 4 }] } });
        let check = http.post(format!("{url}/v1/check")).basic_auth(resource_id, Some(&resource_secret));
        assert_eq!(send(check.json(&call)).await.json()["reason"], "approval_required");
    }
    post("/revoke", &[client, ("token", &access_token)]).await.expect(200);
    cli("key revoke --key-stdin", &key).await;

    let log = server.kill().await;
    let everything = [contents(&database).await, log.into_bytes()].concat();
    assert!(contains(&everything, made["id"].as_str().unwrap().as_bytes()), "the search sees nothing");
    for secret in &secrets {
        assert!(!spellings(secret).iter().any(|spelling| contains(&everything, spelling)), "found {secret}");
    }
    // The start of every PKCS #8 key on P-256.
    let private_key = "308187020100301306072a8648ce3d0201";
    assert!(
        !contains(&everything, private_key.as_bytes()) && !contains(&everything, &hex::decode(private_key).unwrap())
    );
}

#[tokio::test]
async fn a_missing_or_wrong_master_key_stops_everything_and_is_not_replaced() {
    let database = Database::sqlite();
    let list = async |variable: &str| {
        run(database.command().env("VALETKEY_MASTER_KEY", variable).args(["user", "list"]), "").await
    };
    assert_eq!(list("").await.code, 0);
    let path = database.folder().join("master.key");
    let key = std::fs::read_to_string(&path).unwrap();
    #[cfg(unix)]
    for file in ["master.key", "valetkey.db"] {
        let permissions = std::fs::metadata(database.folder().join(file)).unwrap().permissions();
        assert_eq!(std::os::unix::fs::PermissionsExt::mode(&permissions) & 0o777, 0o600, "{file}");
    }

    std::fs::remove_file(&path).unwrap();
    for (variable, cause) in [("", "is missing"), (&"ab".repeat(32), "is not the one"), ("abc", "64 hex digits")] {
        let ran = list(variable).await;
        assert!(ran.code == 1 && ran.stderr.contains(cause), "{}", ran.stderr);
        assert!(!path.exists());
    }
    assert_eq!(list(&key).await.code, 0);
}

#[tokio::test]
async fn processes_that_start_together_agree_on_one_database() {
    let database = Database::create().await;
    let add = async |number: usize| {
        run(database.command().args(["--json", "user", "add", "--service", &format!("robot{number}")]), "").await.json()
    };
    futures_util::future::join_all((0..4).map(add)).await;
    assert_eq!(database.number("SELECT COUNT(*) FROM users").await, 4);
}

#[tokio::test]
async fn a_database_from_a_newer_release_is_refused() {
    let database = Database::create().await;
    assert_eq!(run(database.command().args(["user", "list"]), "").await.code, 0);
    database.execute("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 1").await;
    let ran = run(database.command().args(["user", "list"]), "").await;
    assert!(ran.code == 1 && ran.stderr.contains("newer valetkey"), "{}", ran.stderr);
}
