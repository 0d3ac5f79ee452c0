//! The operator's logo and accent colour.

use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::get;

use super::assets::CSS;
use super::form::Query;
use super::page::Page;
use super::reply::Reply;
use super::routes::Routes;
use crate::app::App;
use crate::error::Error;
use crate::policy::settings::Shades;

/// An SVG file can hold script. No browser runs that in an `<img>`, and this holds for one that opens the address.
const LOGO_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox";

pub fn routes() -> Routes {
    Routes::default().route("/assets/logo", get(logo)).route("/assets/accent.css", get(accent))
}

impl Page {
    pub fn logo(&self) -> Option<String> {
        self.config.settings.logo.as_ref().map(|digest| format!("/assets/logo?v={digest}"))
    }

    /// The addresses that the operator has set, and their labels.
    pub fn operator_links(&self) -> Vec<(&str, &'static str)> {
        let settings = &self.config.settings;
        let links = [
            (&settings.help_url, translatable!("Help")),
            (&settings.privacy_url, translatable!("Privacy")),
            (&settings.imprint_url, translatable!("Imprint")),
        ];
        links.into_iter().filter_map(|(url, label)| Some((url.as_deref()?, label))).collect()
    }
}

async fn logo(State(app): State<App>, Query(query): Query) -> Reply {
    let logo = app.service.instance.logo().await?.ok_or_else(|| Error::NotFound(t!("there is no logo")))?;
    let headers = [
        (CONTENT_TYPE, logo.media_type.as_str()),
        (CONTENT_SECURITY_POLICY, LOGO_POLICY),
        // In case a proxy replaces the policy.
        (CONTENT_DISPOSITION, "attachment"),
        (CACHE_CONTROL, if query.is("v", &logo.digest) { "max-age=31536000, immutable" } else { "no-cache" }),
    ];
    Ok((headers, logo.image).into_response())
}

async fn accent(State(app): State<App>) -> Reply {
    let rule = |Shades { accent, hover, soft, on_accent }| {
        format!(
            ":root {{ --accent: {accent}; --accent-hover: {hover}; --accent-soft: {soft}; --on-accent: {on_accent}; }}"
        )
    };
    let sheet = app.service.config().await?.settings.accent.map(|color| {
        format!("{}\n@media (prefers-color-scheme: dark) {{ {} }}\n", rule(color.on_light()), rule(color.on_dark()))
    });
    Ok(([(CONTENT_TYPE, CSS), (CACHE_CONTROL, "no-cache")], sheet.unwrap_or_default()).into_response())
}
