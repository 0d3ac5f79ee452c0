//! A notice in words. A title has no text that a user chose, so it can stand where markup is read.

use serde_json::Value;

use crate::locale::Locale;
use crate::message::{Argument, Message};
use crate::policy::settings::Settings;
use crate::policy::text::{excerpt, mention, quotation};
use crate::policy::time::{Time, parse_moment};
use crate::service::audit::kind_of_credential;
use crate::service::model::{Notice, NoticeType, why};
use crate::service::usage::UpstreamFault;

const MAX_SENTENCE: usize = 1_500;
/// A notice holds the cause in English, by which its fault is found again.
const FAULTS: [UpstreamFault; 6] = {
    use UpstreamFault::*;
    [Unreachable, Refused, Stopped, TimedOut, BadAnswer, ToolsUnread]
};

impl Notice {
    pub fn title(&self) -> &'static str {
        match self.kind {
            NoticeType::ApprovalRequested => translatable!("A call waits for approval"),
            NoticeType::KeyCreated => translatable!("A new key was made"),
            NoticeType::KeyExpiring => translatable!("A key expires soon"),
            NoticeType::GrantCreated => translatable!("A new application was connected"),
            NoticeType::CredentialRevoked => translatable!("A key or grant was revoked"),
            NoticeType::BudgetExhausted => translatable!("A budget has run out"),
            NoticeType::ToolChanged => translatable!("Tools await review"),
            NoticeType::ActionBlocked => translatable!("A blocked action was tried"),
            NoticeType::UpstreamDown => translatable!("A server is failing"),
            NoticeType::UserPausing => translatable!("Keys and applications will pause"),
            NoticeType::UserPaused => translatable!("Keys and applications are paused"),
        }
    }

    /// Plain text, with whatever users and servers chose in it.
    pub fn sentence(&self, locale: &Locale, settings: &Settings) -> String {
        excerpt(&locale.say(&self.message(settings)), MAX_SENTENCE)
    }

    fn message(&self, settings: &Settings) -> Message {
        let name = |key| self.text(key).map_or_else(|| t!("(deleted)"), mention);
        let (user, resource, action) = (name("user"), name("resource"), name("action"));
        let label = self.text("credential").map_or_else(|| t!("(deleted)"), quotation);
        // The subject of the sentences below.
        let credential = match kind_of_credential(self.credential_id.as_deref().unwrap_or_default()) {
            "key" => t!("The key {label} of {user} at {resource}", label, user, resource),
            _ => t!("The application {label} of {user} at {resource}", label, user, resource),
        };
        let time = |key| self.text(key).and_then(parse_moment).map_or(Argument::Text(String::new()), Time::in_words);
        let end = time("expires_at");
        match self.kind {
            NoticeType::ApprovalRequested => match self.data.get("total").and_then(Value::as_i64) {
                Some(total) => t!(
                    "{credential} asks to call {action}, for {price}. It waits until {end}.",
                    credential,
                    action,
                    price = settings.amount(total),
                    end
                ),
                None => t!("{credential} asks to call {action}. It waits until {end}.", credential, action, end),
            },
            NoticeType::KeyCreated | NoticeType::GrantCreated => t!(
                "{credential} is new, with the scope {scope}. If that was not meant, revoke it.",
                credential,
                scope = name("scope")
            ),
            NoticeType::KeyExpiring => {
                t!("{credential} expires on {end}. Rotate it if it is still needed.", credential, end)
            }
            NoticeType::CredentialRevoked => match self.text("why").map(why::message) {
                Some(why) => t!("{credential} was revoked: {why}.", credential, why),
                None => t!("{credential} was revoked.", credential),
            },
            NoticeType::BudgetExhausted => {
                t!("{credential} has reached its budget, with a call of {action}.", credential, action)
            }
            NoticeType::ToolChanged => {
                let tools =
                    self.data.get("tools").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
                let tools = Message::join(tools.map(|tool| mention(&excerpt(tool, 100))), ", ");
                t!("{resource} has changed or added tools: {tools}.", resource, tools)
            }
            NoticeType::ActionBlocked => {
                t!("{credential} tried {action}, which no key or token can do. It was refused.", credential, action)
            }
            NoticeType::UpstreamDown => {
                let fault = FAULTS.iter().find(|fault| self.text("cause") == Some(fault.cause()));
                match fault.map(|fault| Message::new(fault.cause())) {
                    Some(cause) => t!("The server behind {resource} {cause}.", resource, cause),
                    None => t!("The server behind {resource} failed.", resource),
                }
            }
            NoticeType::UserPausing => t!(
                "The keys and applications of {user} pause on {end}. Signing in before then prevents that.",
                user,
                end = time("pauses_at")
            ),
            NoticeType::UserPaused => match self.text("provider") {
                Some(provider) => t!(
                    "The provider {provider} no longer vouches for {user}. Signing in through it resumes their keys and \
                     applications.",
                    provider,
                    user
                ),
                None => {
                    t!("{user} has not signed in for too long. Signing in resumes their keys and applications.", user)
                }
            },
        }
    }

    /// The page on which to act. It is made of ids and of a resource's name, which need no escaping.
    pub fn path(&self) -> String {
        let of_resource =
            |tab| self.text("resource").map_or("/admin".into(), |name| format!("/admin/resources/{name}{tab}"));
        match (self.kind, &self.credential_id) {
            (NoticeType::ApprovalRequested, _) => {
                format!("/approvals/{}", self.text("approval_id").unwrap_or_default())
            }
            (NoticeType::ToolChanged, _) => of_resource("/review"),
            (NoticeType::UpstreamDown, _) => of_resource(""),
            (_, Some(id)) => format!("/credentials/{id}"),
            (_, None) => "/login".into(),
        }
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.data.get(key)?.as_str()
    }
}
