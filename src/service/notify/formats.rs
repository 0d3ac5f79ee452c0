//! A message as a program, a chat or a mailbox takes it. Users' text goes only where nothing reads it as markup.

use serde_json::{Map, Value, json};

use crate::locale::Locale;
use crate::policy::settings::Settings;
use crate::policy::time::Time;
use crate::service::model::{Config, Notice, WebhookFormat};
use crate::service::outbox::Mail;

pub(super) struct Message {
    pub kind: &'static str,
    pub at: Time,
    pub data: Map<String, Value>,
    /// Our own words alone, in English.
    pub title: &'static str,
    pub text: String,
    pub url: String,
}

impl Message {
    pub fn of(notice: &Notice, config: &Config, locale: &Locale) -> Self {
        let (kind, data) = (notice.kind.as_str(), notice.data.0.clone());
        Self {
            kind,
            at: notice.at,
            data,
            title: notice.title(),
            text: notice.sentence(locale, &config.settings),
            url: config.url(&notice.path()),
        }
    }

    pub fn test(config: &Config, at: Time) -> Self {
        let (title, text) = ("A test from valetkey", "Notices arrive here.".to_owned());
        Self { kind: "test", at, data: Map::new(), title, text, url: config.url("/admin/notifications") }
    }

    pub fn body(&self, format: WebhookFormat) -> String {
        let Self { kind, at, title, text, url, .. } = self;
        let body = match format {
            WebhookFormat::Json => {
                let mut data = self.data.clone();
                data.insert("url".into(), json!(url));
                json!({ "type": kind, "timestamp": at, "data": data })
            }
            // `text` is read as markup, and is what a phone shows.
            WebhookFormat::Slack => json!({
                "text": title,
                "unfurl_links": false,
                "blocks": [
                    { "type": "section", "text": { "type": "mrkdwn", "text": format!("*<{url}|{title}>*") } },
                    { "type": "section", "text": { "type": "plain_text", "text": text, "emoji": false } },
                ],
            }),
            // A `TextBlock` is read as Markdown, and a `TextRun` is not.
            WebhookFormat::Teams => json!({
                "type": "message",
                "attachments": [{
                    "contentType": "application/vnd.microsoft.card.adaptive",
                    "content": {
                        "type": "AdaptiveCard",
                        "version": "1.2",
                        "body": [
                            { "type": "TextBlock", "text": title, "weight": "Bolder", "wrap": true },
                            { "type": "RichTextBlock", "inlines": [{ "type": "TextRun", "text": text }] },
                        ],
                        "actions": [{ "type": "Action.OpenUrl", "title": "Open in valetkey", "url": url }],
                    },
                }],
            }),
        };
        body.to_string()
    }

    pub fn mail(&self, locale: &Locale, settings: &Settings) -> Mail {
        let subject = crate::message::Message::new(self.title);
        Mail::new(locale, settings, &subject, &[self.text.as_str().into(), self.url.as_str().into()])
    }
}
