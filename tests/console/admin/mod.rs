//! The admins' pages, over HTTP.

mod audit;
mod catalog;
mod clients;
mod credentials;
mod guards;
mod overview;
mod resources;
mod searches;
mod settings;
mod stale;
mod users;

use scraper::{Html, Selector};

use crate::harness::{Browser, Form, Reply, Role, TestApp, TestResource, User};

/// A service with the resource `studio`, a member, and a signed-in admin.
struct Console {
    app: TestApp,
    admin: Browser,
    member: User,
    studio: TestResource,
}

impl Console {
    async fn open() -> Self {
        let app = TestApp::start().await;
        app.user("admin", Role::Admin).await;
        let (member, studio) = (app.user("member", Role::Member).await, app.resource("studio").await);
        Self { admin: app.signed_in("admin").await, app, member, studio }
    }

    async fn page(&self, path: &str) -> Reply {
        self.admin.get(path).await.expect(200)
    }

    /// The form on a page that has `selector` in it, with some fields filled in.
    async fn form(&self, path: &str, selector: &str, fields: &[(&str, &str)]) -> Form {
        fields.iter().fold(self.page(path).await.form(selector), |form, (name, value)| form.set(name, value))
    }

    async fn submit(&self, path: &str, selector: &str, fields: &[(&str, &str)]) -> Reply {
        self.admin.submit(&self.form(path, selector, fields).await).await
    }

    /// Submits a form that must succeed, and returns the page that it leads to.
    async fn complete(&self, path: &str, selector: &str, fields: &[(&str, &str)]) -> Reply {
        self.admin.follow(self.submit(path, selector, fields).await.expect(303)).await.expect(200)
    }

    async fn outcome(&self, token: &str, action: &str) -> String {
        self.app.outcome(&self.studio, token, action).await
    }

    /// The first cells of a list's rows, over all its pages.
    async fn listed(&self, path: &str, selector: &str) -> Vec<String> {
        let (mut rows, mut next) = (Vec::new(), Some(path.to_owned()));
        while let Some(path) = next {
            let page = self.page(&path).await;
            rows.extend(texts(&page, selector));
            next = attributes(&page, "[rel=next]", "href").pop();
        }
        rows
    }
}

fn texts(reply: &Reply, selector: &str) -> Vec<String> {
    let words = |element: scraper::ElementRef| {
        element.text().collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    Html::parse_document(&reply.body).select(&Selector::parse(selector).unwrap()).map(words).collect()
}

fn attributes(reply: &Reply, selector: &str, name: &str) -> Vec<String> {
    let (page, selector) = (Html::parse_document(&reply.body), Selector::parse(selector).unwrap());
    page.select(&selector).filter_map(|element| element.attr(name)).map(str::to_owned).collect()
}

#[track_caller]
fn assert_says(reply: &Reply, words: &str) {
    assert!(reply.text().contains(words), "{words:?} is not in: {}", reply.text());
}

/// The form came back, with a message that has `words` in it beside `field`.
#[track_caller]
fn assert_mistake(reply: &Reply, field: &str, words: &str) {
    let message = texts(reply, &format!("#error-{field}")).concat();
    assert!(reply.status == 400 && message.contains(words), "{} {message:?}: {}", reply.status, reply.text());
}
