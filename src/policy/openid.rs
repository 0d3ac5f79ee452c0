//! What OpenID Connect adds to an authorization request (Core §3.1.2.1).

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::params::Params;
use crate::message::Message;

const MAX_NONCE: usize = 1_024;

/// A scope that tells a client something about the person, and gives it nothing at any resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IdentityScope {
    OpenId,
    Profile,
    Email,
    Groups,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdentityScopes(BTreeSet<IdentityScope>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prompt {
    pub none: bool,
    pub login: bool,
    /// Also for `select_account`, since the consent page names the account and offers another.
    pub consent: bool,
}

pub struct OpenIdRequest {
    pub scopes: IdentityScopes,
    pub nonce: Option<String>,
    pub prompt: Prompt,
    pub max_age: Option<Duration>,
}

impl IdentityScope {
    pub const ALL: [Self; 4] = [Self::OpenId, Self::Profile, Self::Email, Self::Groups];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::OpenId => "openid",
            Self::Profile => "profile",
            Self::Email => "email",
            Self::Groups => "groups",
        }
    }

    /// For a person, after "your" or "their".
    pub fn noun(self) -> &'static str {
        match self {
            Self::OpenId => translatable!("user id"),
            Self::Profile => translatable!("user name"),
            Self::Email => translatable!("e-mail address"),
            Self::Groups => translatable!("groups"),
        }
    }

    pub fn named(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scope| scope.as_str() == word)
    }
}

impl IdentityScopes {
    /// Those among the words of a `scope`.
    pub fn parse(scope: &str) -> Self {
        Self(scope.split_whitespace().filter_map(IdentityScope::named).collect())
    }

    pub fn has(&self, scope: IdentityScope) -> bool {
        self.0.contains(&scope)
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.0.is_superset(&other.0)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    /// "user id, e-mail address"
    pub fn nouns(&self) -> Message {
        Message::join(self.0.iter().map(|scope| Message::new(scope.noun())), ", ")
    }

    /// A scope that has these and the words of `scope`.
    pub fn added_to(&self, scope: &str) -> String {
        let others = scope.split_whitespace().filter(|word| !IdentityScope::named(word).is_some_and(|it| self.has(it)));
        others.chain(self.0.iter().map(|scope| scope.as_str())).collect::<Vec<_>>().join(" ")
    }
}

impl fmt::Display for IdentityScopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.added_to(""))
    }
}

impl OpenIdRequest {
    /// `None` without the scope `openid`, and then none of these parameters means anything.
    pub fn read(params: &Params) -> Result<Option<Self>, Message> {
        let optional = |name| params.optional(name).map_err(|error| error.message());
        let scopes = IdentityScopes::parse(optional("scope")?.unwrap_or_default());
        if !scopes.has(IdentityScope::OpenId) {
            return Ok(None);
        }
        let nonce = optional("nonce")?;
        if nonce.is_some_and(|nonce| nonce.len() > MAX_NONCE) {
            return Err(t!("nonce may be at most {max} bytes long", max = MAX_NONCE));
        }
        let words: BTreeSet<&str> = optional("prompt")?.unwrap_or_default().split_whitespace().collect();
        let prompt = Prompt {
            none: words.contains("none"),
            login: words.contains("login"),
            consent: words.contains("consent") || words.contains("select_account"),
        };
        if prompt.none && words.len() > 1 {
            return Err(t!("prompt=none cannot go with another value"));
        }
        let max_age = optional("max_age")?.map(|seconds| seconds.trim().parse().map(Duration::from_secs)).transpose();
        let max_age = max_age.map_err(|_| t!("max_age must be a whole number of seconds"))?;
        Ok(Some(Self { scopes, nonce: nonce.map(str::to_owned), prompt, max_age }))
    }
}
