//! A browser without scripts: it keeps cookies and submits the forms that a page really has.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use scraper::{ElementRef, Html, Selector};

use super::{PASSWORD, Reply, TestApp, send};

pub struct Browser {
    base: url::Url,
    issuer: String,
    http: reqwest::Client,
    cookies: Mutex<BTreeMap<String, String>>,
}

#[derive(Clone, Debug)]
pub struct Form {
    pub action: url::Url,
    pub is_post: bool,
    pub fields: Vec<(String, String)>,
}

impl TestApp {
    pub fn browser(&self) -> Browser {
        Browser::new(&self.url, &self.issuer)
    }

    pub async fn signed_in(&self, name: &str) -> Browser {
        let browser = self.browser();
        browser.sign_in(name, PASSWORD).await.expect(303);
        browser
    }
}

impl Browser {
    /// Reaches the pages of `issuer` at `url`, as through a proxy.
    pub fn new(url: &str, issuer: &str) -> Self {
        Self {
            base: url.parse().unwrap(),
            issuer: issuer.into(),
            http: super::http_client(),
            cookies: Mutex::default(),
        }
    }

    /// Takes a path or one of the issuer's URLs, and follows no redirect.
    pub async fn get(&self, path: &str) -> Reply {
        self.send(self.http.get(self.base.join(path.strip_prefix(&self.issuer).unwrap_or(path)).unwrap())).await
    }

    /// Follows redirects for as long as they stay on this server.
    pub async fn follow(&self, mut reply: Reply) -> Reply {
        while let Some(location) =
            reply.header("location").filter(|to| to.starts_with('/') || to.starts_with(&self.issuer))
        {
            reply = self.get(location).await;
        }
        reply
    }

    pub async fn open(&self, path: &str) -> Reply {
        self.follow(self.get(path).await).await
    }

    /// Submits a form as a browser does from the form's own page. It follows no redirect.
    pub async fn submit(&self, form: &Form) -> Reply {
        self.send(self.request(form).header("origin", &self.issuer).header("sec-fetch-site", "same-origin")).await
    }

    /// Submits a form with a file in one of its fields.
    pub async fn upload(&self, form: &Form, field: &str, file: &[u8]) -> Reply {
        let head =
            |name: &str, more: &str| format!("--edge\r\nContent-Disposition: form-data; name=\"{name}\"{more}\r\n\r\n");
        let fields: String = form.fields.iter().map(|(name, value)| format!("{}{value}\r\n", head(name, ""))).collect();
        let body =
            [fields.as_bytes(), head(field, "; filename=\"file\"").as_bytes(), file, b"\r\n--edge--\r\n"].concat();
        let request = self.http.post(self.base.join(form.action.path()).unwrap()).body(body);
        self.send(request.header("content-type", "multipart/form-data; boundary=edge")).await
    }

    /// A form's request without the headers that say where it comes from. Each is sent as if its page had been loaded
    /// for it, so that none counts as the second half of a double click. For that, clone the request.
    pub fn request(&self, form: &Form) -> reqwest::RequestBuilder {
        static LOADS: AtomicU64 = AtomicU64::new(0);
        let mut form = form.clone();
        for (_, token) in form.fields.iter_mut().filter(|(name, token)| name == "csrf" && token.contains('_')) {
            token.push_str(&LOADS.fetch_add(1, Ordering::Relaxed).to_string());
        }
        let mut url = self.base.join(form.action.path()).unwrap();
        if form.is_post {
            url.set_query(form.action.query());
            return self.http.post(url).form(&form.fields);
        }
        url.query_pairs_mut().extend_pairs(&form.fields);
        self.http.get(url)
    }

    /// Sends any request with this browser's cookies, and keeps those that come back.
    pub async fn send(&self, request: reqwest::RequestBuilder) -> Reply {
        let cookies: Vec<_> = self.cookies().iter().map(|(name, value)| format!("{name}={value}")).collect();
        let reply = send(if cookies.is_empty() { request } else { request.header("cookie", cookies.join("; ")) }).await;
        for line in reply.headers.get_all("set-cookie") {
            let (name, value) = line.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            let mut cookies = self.cookies.lock().unwrap();
            if value.is_empty() {
                cookies.remove(name)
            } else {
                cookies.insert(name.into(), value.into())
            };
        }
        reply
    }

    pub fn cookies(&self) -> BTreeMap<String, String> {
        self.cookies.lock().unwrap().clone()
    }

    pub async fn sign_in(&self, name: &str, password: &str) -> Reply {
        let form = self.get("/login").await.expect(200).form("[name=password]");
        self.submit(&form.set("username", name).set("password", password)).await
    }
}

impl Reply {
    /// The first form that matches a CSS selector or holds an element that does, filled in as rendered.
    #[track_caller]
    pub fn form(&self, selector: &str) -> Form {
        let page = Html::parse_document(&self.body);
        let (wanted, forms) = (css(selector), css("form"));
        let form = page.select(&forms).find(|form| wanted.matches(form) || form.select(&wanted).next().is_some());
        let form = form.unwrap_or_else(|| panic!("no form with {selector} at {}: {}", self.url, self.text()));
        Form {
            action: self.url.join(form.attr("action").unwrap_or_default()).unwrap(),
            is_post: form.attr("method").is_some_and(|method| method.eq_ignore_ascii_case("post")),
            fields: form.select(&css("input, select, textarea")).filter_map(submitted).collect(),
        }
    }
}

impl Form {
    /// Replaces every value of a field.
    pub fn set(self, name: &str, value: &str) -> Self {
        self.without(name).also(name, value)
    }

    /// Adds a value beside those that a field has.
    pub fn also(mut self, name: &str, value: &str) -> Self {
        self.fields.push((name.into(), value.into()));
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.fields.retain(|(field, _)| field != name);
        self
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(field, _)| field == name).map(|(_, value)| value.as_str())
    }
}

fn submitted(control: ElementRef<'_>) -> Option<(String, String)> {
    let name = control.attr("name").filter(|_| control.attr("disabled").is_none())?;
    let value = match (control.value().name(), control.attr("type")) {
        ("textarea", _) => control.text().collect(),
        ("select", _) => {
            let (selected, any) = (css("option[selected]"), css("option"));
            let option = control.select(&selected).chain(control.select(&any)).next()?;
            option.attr("value").map_or_else(|| option.text().collect(), String::from)
        }
        (_, Some("checkbox" | "radio")) => {
            control.attr("checked").map(|_| control.attr("value").unwrap_or("on"))?.into()
        }
        (_, Some("submit" | "file")) => return None,
        _ => control.attr("value").unwrap_or_default().into(),
    };
    Some((name.into(), value))
}

fn css(selector: &str) -> Selector {
    Selector::parse(selector).unwrap()
}
