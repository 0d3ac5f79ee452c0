//! An HTTP answer, read whole.

use std::collections::HashMap;

use reqwest::header::HeaderMap;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Reply {
    pub url: url::Url,
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

pub async fn send(request: reqwest::RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (url, status, headers) = (response.url().clone(), response.status().as_u16(), response.headers().clone());
    Reply { url, status, headers, body: response.text().await.unwrap() }
}

impl Reply {
    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{} answered {:?} {}", self.url, self.header("location"), self.body);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{} is not JSON: {}", self.status, self.body))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The query of the URL that this answer redirects to.
    #[track_caller]
    pub fn redirect_params(&self) -> HashMap<String, String> {
        let location =
            self.header("location").unwrap_or_else(|| panic!("{} is no redirect: {}", self.status, self.body));
        self.url.join(location).unwrap().query_pairs().into_owned().collect()
    }

    /// What a person reads on a page, with single spaces.
    pub fn text(&self) -> String {
        let page = scraper::Html::parse_document(&self.body);
        page.root_element().text().collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Asserts an OAuth error whose description has `cause` in it.
    #[track_caller]
    pub fn expect_error(&self, status: u16, error: &str, cause: &str) {
        let body = self.json();
        assert_eq!((self.status, body["error"].as_str()), (status, Some(error)), "{body}");
        assert!(body["error_description"].as_str().unwrap().contains(cause), "{body}");
    }
}
