//! Binding codes and tokens to a client's key (RFC 9449 §5 and §10).

use super::Grants;
use crate::error::{OAuthCode, Result, invalid_grant};
use crate::policy::client_metadata::AuthMethod;
use crate::service::cache::View;
use crate::service::clients::Authenticated;
use crate::service::dpop::ClientProof;
use crate::service::model::Resource;
use crate::wire::Confirmation;

impl Grants {
    /// `path` is the endpoint's.
    pub fn read_proof(&self, view: &View<'_>, proof: &str, path: &str) -> Result<ClientProof> {
        self.proofs.of_client(view, proof, path)
    }

    /// Uses the proof up, and gives what an access token for `resource` is bound to.
    pub(super) async fn confirmation(
        &self,
        resource: Option<&Resource>,
        proof: Option<&ClientProof>,
    ) -> Result<Option<Confirmation>> {
        match (proof, resource) {
            (Some(proof), _) => {
                self.proofs.use_up(proof).await?;
                Ok(Some(Confirmation { jkt: proof.thumbprint().to_owned() }))
            }
            (None, Some(resource)) if resource.requires_dpop => {
                Err(OAuthCode::InvalidDpopProof
                    .because("the resource requires DPoP, and the request has no DPoP header"))
            }
            (None, _) => Ok(None),
        }
    }
}

pub fn require_proof_of(client: &Authenticated, proof: Option<&ClientProof>) -> Result<()> {
    if client.client.metadata.dpop_bound_access_tokens && proof.is_none() {
        let cause = "the client has dpop_bound_access_tokens, and the request has no DPoP header";
        return Err(OAuthCode::InvalidDpopProof.because(cause));
    }
    Ok(())
}

/// `what` is a code or a refresh token, and `bound_to` a key's thumbprint.
pub(super) fn require_key(what: &str, bound_to: Option<&str>, proof: Option<&ClientProof>) -> Result<()> {
    match (bound_to, proof) {
        (Some(_), None) => Err(invalid_grant(format!("the {what} is bound to a key, and needs a DPoP proof"))),
        (Some(key), Some(proof)) if key != proof.thumbprint() => {
            Err(invalid_grant(format!("the {what} is bound to another key than that of the DPoP proof")))
        }
        _ => Ok(()),
    }
}

/// What a refresh token is bound to. A client that authenticates is free to change its key.
pub(super) fn refresh_key(client: &Authenticated, proof: Option<&ClientProof>) -> Option<String> {
    proof.filter(|_| client.method == AuthMethod::None).map(|proof| proof.thumbprint().to_owned())
}
