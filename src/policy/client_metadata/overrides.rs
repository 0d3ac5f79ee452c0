//! What an admin has set on a client that describes itself.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::{ClientMetadata, IdTokenAlgorithm};

/// It outlasts whatever the client says later.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overrides {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect_uris: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub post_logout_redirect_uris: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_token_signed_response_alg: Option<IdTokenAlgorithm>,
    #[serde(skip_serializing_if = "Not::not")]
    pub dpop_bound_access_tokens: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub require_pushed_authorization_requests: bool,
}

impl Overrides {
    pub fn apply(&self, name: &mut String, metadata: &mut ClientMetadata) {
        self.name.iter().for_each(|set| name.clone_from(set));
        self.redirect_uris.iter().for_each(|set| metadata.redirect_uris.clone_from(set));
        self.post_logout_redirect_uris.iter().for_each(|set| metadata.post_logout_redirect_uris.clone_from(set));
        metadata.id_token_signed_response_alg =
            self.id_token_signed_response_alg.or(metadata.id_token_signed_response_alg);
        metadata.dpop_bound_access_tokens |= self.dpop_bound_access_tokens;
        metadata.require_pushed_authorization_requests |= self.require_pushed_authorization_requests;
    }

    /// What is set, in an admin's words.
    pub fn names(&self) -> Vec<&'static str> {
        let all = [
            (translatable!("name"), self.name.is_some()),
            (translatable!("redirect URIs"), self.redirect_uris.is_some()),
            (translatable!("post-logout redirect URIs"), self.post_logout_redirect_uris.is_some()),
            (translatable!("ID token algorithm"), self.id_token_signed_response_alg.is_some()),
            (translatable!("DPoP"), self.dpop_bound_access_tokens),
            (translatable!("pushed requests"), self.require_pushed_authorization_requests),
        ];
        all.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
    }
}
