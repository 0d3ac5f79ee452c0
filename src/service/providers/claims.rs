//! The claims that ID tokens, hand-offs and ID-JAGs share. A fault is worded to follow the token's name.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{Vouched, quoted};
use crate::message::Message;
use crate::policy::text;
use crate::policy::time::Time;

pub(super) const GOOGLE: &str = "https://accounts.google.com";
/// OpenID Connect Core §2.
const MAX_SUBJECT: usize = 255;

#[derive(Deserialize)]
pub(in crate::service) struct Claims {
    pub iss: Option<String>,
    sub: Option<Value>,
    #[serde(default)]
    aud: Strings,
    pub azp: Option<String>,
    pub nonce: Option<String>,
    // NumericDate may have a fraction.
    exp: Option<f64>,
    nbf: Option<f64>,
    iat: Option<f64>,
    auth_time: Option<f64>,
    preferred_username: Option<String>,
    name: Option<String>,
    email: Option<String>,
    email_verified: Option<Value>,
    /// Microsoft Entra's word that the address's domain is verified. It sends no `email_verified`.
    xms_edov: Option<Value>,
    /// Microsoft Entra's tenant.
    pub tid: Option<Value>,
    /// Microsoft Entra's id of the person, which is the same for every application.
    oid: Option<Value>,
    sid: Option<Value>,
    /// Google's word that the account belongs to an organisation.
    hd: Option<String>,
}

/// One string or a list of them.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Strings {
    One(String),
    Many(Vec<String>),
}

impl Default for Strings {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Strings {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::Many(all) => all,
        }
    }
}

impl Claims {
    pub fn check_issuer(&self, issuer: &str) -> Result<(), Message> {
        match self.iss.as_deref().unwrap_or_default() {
            "accounts.google.com" if issuer == GOOGLE => Ok(()),
            named if named == issuer => Ok(()),
            named => Err(t!("its issuer (iss) is {named}, not {issuer}", named = quoted(named), issuer)),
        }
    }

    pub fn audiences(&self) -> &[String] {
        self.aud.all()
    }

    /// A token that also names another audience could be replayed here by that audience.
    pub fn check_only_audience(&self, issuer: &str) -> Result<(), Message> {
        match self.audiences() {
            // URL types add a slash to the issuer.
            [only] if only.strip_suffix('/').unwrap_or(only) == issuer => Ok(()),
            _ => Err(t!("its audience (aud) must be {issuer} alone", issuer)),
        }
    }

    /// Returns when it was issued and when it expires. `slack` is for the signer's clock.
    pub fn check_times(&self, now: Time, slack: Duration) -> Result<(Time, Time), Message> {
        let (issued_at, expiry) = self.iat.map(time).zip(self.exp.map(time)).ok_or(t!("it needs both iat and exp"))?;
        if expiry + slack <= now {
            return Err(t!("it has expired"));
        }
        if self.nbf.map_or(issued_at, time).max(issued_at) > now + slack {
            return Err(t!("its iat or nbf is in the future; check the clocks"));
        }
        Ok((issued_at, expiry))
    }

    /// Subjects are compared exactly and passed on in headers, where space at either end would be lost.
    pub fn subject(&self) -> Result<&str, Message> {
        let is_fit = |sub: &&str| {
            (1..=MAX_SUBJECT).contains(&sub.len()) && sub.trim() == *sub && !sub.contains(text::is_deceptive)
        };
        let subject = self.sub.as_ref().and_then(Value::as_str).filter(is_fit);
        subject.ok_or_else(|| t!("its sub must be a string of 1 to {max} visible characters", max = MAX_SUBJECT))
    }

    pub fn says_whether_verified(&self) -> bool {
        self.email.is_some() && (self.email_verified.is_some() || self.xms_edov.is_some())
    }

    pub fn vouched(&self, issuer: &str) -> Result<Vouched, Message> {
        // Some providers write the word as a string, and Entra may write "1".
        let is_true =
            |claim: &Option<Value>| claim.iter().any(|claim| *claim == true || claim == "true" || claim == "1");
        // Google verified any other address once, and it may have changed hands since.
        let still_holds = |email: &String| issuer != GOOGLE || self.hd.is_some() || email.ends_with("@gmail.com");
        let verified = self.email.clone().filter(|_| is_true(&self.email_verified) || is_true(&self.xms_edov));
        let object_id = self.tid.as_ref().and(self.oid.as_ref()).and_then(Value::as_str).map(str::to_owned);
        Ok(Vouched {
            subject: self.subject()?.to_owned(),
            name: [&self.preferred_username, &self.email, &self.name].into_iter().flatten().next().cloned(),
            verified_emails: verified.filter(still_holds).into_iter().collect(),
            proved_at: self.auth_time.map(time),
            // At Entra that is the principal name, which an admin sets. Elsewhere people may choose it.
            login: self.preferred_username.clone().filter(|_| object_id.is_some()),
            object_id,
            session_id: self.session_id().map(str::to_owned),
            ..Vouched::default()
        })
    }

    pub fn session_id(&self) -> Option<&str> {
        self.sid.as_ref()?.as_str().filter(|id| (1..=MAX_SUBJECT).contains(&id.len()) && !id.contains('\0'))
    }

    /// When it was issued, for a token that need not have an `exp`.
    pub fn check_recent(&self, now: Time, slack: Duration, max_age: Duration) -> Result<Time, Message> {
        let issued_at = self.iat.map(time).ok_or(t!("it has no iat"))?;
        if self.exp.map_or(issued_at + max_age, time).min(issued_at + max_age) + slack <= now {
            return Err(t!("it has expired"));
        }
        Some(issued_at)
            .filter(|time| *time <= now + slack)
            .ok_or_else(|| t!("its iat is in the future; check the clocks"))
    }

    pub fn has_subject(&self) -> bool {
        self.sub.is_some()
    }
}

fn time(seconds: f64) -> Time {
    Time::from_seconds(seconds as i64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn claims(value: Value) -> Claims {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn only_google_may_leave_the_scheme_out_of_its_issuer() {
        assert!(claims(json!({ "iss": "accounts.google.com" })).check_issuer(GOOGLE).is_ok());
        assert!(claims(json!({ "iss": "accounts.google.com" })).check_issuer("https://idp.example").is_err());
        assert!(claims(json!({ "iss": "idp.example" })).check_issuer("https://idp.example").is_err());
    }

    #[test]
    fn google_vouches_only_for_addresses_that_it_hosts() {
        let is_verified = |email: &str, hd: Option<&str>| {
            let token = claims(json!({ "sub": "1", "email": email, "email_verified": true, "hd": hd }));
            !token.vouched(GOOGLE).unwrap().verified_emails.is_empty()
        };
        assert!(is_verified("member@example.com", Some("example.com")));
        assert!(is_verified("member@gmail.com", None));
        assert!(!is_verified("member@example.com", None));
    }
}
