//! Pages in the reader's language and time zone.

use crate::console::studio::{Studio, assert_says, text, texts};
use crate::harness::{Browser, Level, PASSWORD, Reply, Role, send};

async fn get(browser: &Browser, studio: &Studio, path: &str, accepted: &str) -> Reply {
    browser.send(studio.app.get(path).header("accept-language", accepted)).await
}

fn language(page: &Reply) -> &str {
    page.body.split("<html lang=\"").nth(1).unwrap().split('"').next().unwrap()
}

#[tokio::test]
async fn a_choice_wins_over_the_application_the_browser_and_the_default() {
    let studio = Studio::open().await;
    let (app, browser) = (&studio.app, &studio.browser);
    let asking = app.authorize_path(&app.public_client().await, &[("ui_locales", "fr de-CH en")]);
    assert_eq!(language(&get(browser, &studio, "/keys", "fr").await), "en");
    app.set("language", "Deutsch").await;
    assert_eq!(language(&get(browser, &studio, "/keys", "fr").await), "de");
    assert_eq!(language(&get(browser, &studio, "/keys", "fr, en;q=0.1").await), "en");
    let consent = get(browser, &studio, &asking, "en").await;
    assert_eq!(language(&consent), "de");

    let switched = browser.submit(&consent.form("[name=language]").set("language", "en")).await;
    assert_eq!(switched.header("location"), Some(asking.as_str()));
    assert_eq!(language(&get(&app.signed_in("member").await, &studio, &asking, "de").await), "en");

    let form = browser.get("/account/language").await.form("main form").set("language", "");
    browser.submit(&form).await.expect(303);
    assert_eq!(language(&get(browser, &studio, "/keys", "de").await), "de");
}

#[tokio::test]
async fn ui_locales_holds_through_a_sign_in_and_no_further() {
    let Studio { app, .. } = Studio::open().await;
    let (browser, client) = (app.browser(), app.public_client().await);
    let path = app.authorize_path(&client, &[("ui_locales", "de")]);
    let pushed = app.post("/par").header("content-type", "application/x-www-form-urlencoded");
    let pushed = send(pushed.body(path.split_once('?').unwrap().1.to_owned())).await.expect(201).json();
    let pushed = format!("/authorize?client_id={client}&request_uri={}", pushed["request_uri"].as_str().unwrap());
    assert_eq!(language(&browser.open(&pushed).await), "de");

    let form = browser.open(&path).await.form("[name=password]").set("username", "member");
    assert_says(&browser.submit(&form.clone().set("password", "wrong")).await, "Passwort ist falsch");
    assert_eq!(language(&browser.follow(browser.submit(&form.set("password", PASSWORD)).await).await), "de");
    assert_eq!(language(&browser.get("/keys").await), "en");
}

#[tokio::test]
async fn a_stranger_switches_by_a_link_that_stays_on_this_site() {
    let Studio { app, .. } = Studio::open().await;
    let browser = app.browser();
    assert_eq!(texts(&browser.get("/login").await, "footer a"), ["Deutsch"]);
    assert_eq!(text(&browser.open("/language?language=de&next=/login").await, "h1"), "Anmelden");
    assert_eq!(browser.get("/language?language=de&next=//example.com").await.header("location"), Some("/"));
}

#[tokio::test]
async fn times_are_in_the_chosen_zone_or_else_the_browsers() {
    let studio = Studio::open().await;
    let (app, browser) = (&studio.app, &studio.browser);
    studio.key(Level::Read).await;
    let in_tokyo = format!("valetkey_session={}; valetkey_time_zone=Asia/Tokyo", browser.session_cookie().unwrap());
    let from_tokyo = async || send(app.get("/keys").header("cookie", &in_tokyo)).await.body;
    assert!(browser.get("/keys").await.body.contains(" UTC\""));
    assert!(from_tokyo().await.contains(" JST\""));
    assert!(browser.get("/keys").await.body.contains(" JST\""), "a browser without script gets the last one known");

    let form = browser.get("/account/language").await.form("main form").set("language", "de");
    assert_says(
        &browser.submit(&form.clone().set("time_zone", "../../etc/passwd")).await.expect(400),
        "not a time zone",
    );
    let saved = browser.follow(browser.submit(&form.set("time_zone", " asia/kolkata ")).await).await;
    assert_says(&saved, "Sprache und Zeitzone sind gespeichert");
    assert!(from_tokyo().await.contains(" IST\""));
}

#[tokio::test]
async fn what_programs_read_stays_english_and_peoples_words_stay_theirs() {
    let studio = Studio::open().await;
    let (app, browser) = (&studio.app, &studio.browser);
    app.set("language", "de").await;
    let form = browser.get("/keys/new").await.form("[name=level]").set("name", "Keys <i>{name}</i>");
    assert_says(&browser.submit(&form.clone().set("name", &"x".repeat(101))).await.expect(400), "höchstens 100");
    browser.submit(&form).await.expect(200);
    let list = browser.get("/keys").await;
    assert_says(&browser.follow(browser.submit(&list.form("[action$=revoke]")).await).await, "Keys <i>{name}</i>");
    assert!(!list.body.contains("<i>"));

    let client = app.public_client().await;
    let faulty = get(browser, &studio, &app.authorize_path(&client, &[("code_challenge", "")]), "de").await;
    assert!(faulty.redirect_params()["error_description"].contains("code_challenge is"));
    app.refuses("key create --user nobody --resource studio --scope read", "there is no user").await;
}

#[tokio::test]
async fn a_keys_history_has_its_limits_in_the_readers_words_and_the_unit() {
    let studio = Studio::open().await;
    let (app, browser, key) = (&studio.app, &studio.browser, studio.key(Level::Create).await);
    app.set("price_unit", "Punkt/Punkte").await;
    let page = format!("/credentials/{}", key.id);
    let form = browser.get(&page).await.form("[name=budget]").set("budget", "1200").set("budget_period", "daily");
    browser.submit(&form.set("only", "budget=daily")).await.expect(303);
    let history = get(browser, &studio, &page, "de").await;
    for words in ["auf 1.200 Punkte", "Budgetzeitraum von insgesamt auf täglich", "auf budget=daily"] {
        assert_says(&history, words);
    }
}

#[tokio::test]
async fn a_mistyped_address_is_a_page_for_a_person_and_plain_for_a_program() {
    let Studio { app, browser, .. } = Studio::open().await;
    app.set("language", "de").await;
    let page = browser.send(app.get("/keys/").header("accept", "text/html,*/*;q=0.8")).await.expect(404);
    assert_eq!([text(&page, "h1"), text(&page, ".brand")], ["Nicht gefunden", "valetkey"]);
    for request in [app.get("/keys/"), app.get("/.well-known/nothing").header("accept", "text/html")] {
        assert_eq!(send(request).await.expect(404).body, "Not found\n");
    }
}

#[tokio::test]
async fn a_forgotten_password_keeps_the_applications_language_and_request() {
    let Studio { app, .. } = Studio::open().await;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    app.user("admin", Role::Admin).await;
    app.command(&format!("mail set --from keys@corp.example --url smtp://{}", silent.local_addr().unwrap())).await;
    let (browser, path) = (app.browser(), app.authorize_path(&app.public_client().await, &[("ui_locales", "de")]));
    let sign_in = browser.open(&path).await;
    let link = sign_in.body.split("href=\"").find(|rest| rest.starts_with("/forgot")).unwrap().split('"').next();
    let page = browser.get(link.unwrap()).await;
    assert_eq!(language(&page), "de");
    let sent = browser.submit(&page.form("[name=username]").set("username", "nobody")).await;
    assert_eq!(sent.redirect_params()["next"], path);
}
