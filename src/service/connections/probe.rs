//! What can be learnt of an upstream before anybody has connected, and of its sign-in, kept for admins to see.

use super::Connections;
use crate::error::{Error, Result};
use crate::policy::text;
use crate::service::model::{ConnectionKind, Resource};

/// Completes "The upstream ...".
const NO_SIGN_IN: &str = "has no sign-in that works";

impl Connections {
    /// Asks a URL what needs nobody's credential: whether it answers, and where people sign in.
    pub async fn probe(&self, resource: &Resource) -> Result<()> {
        let (url, headers) = self.resources.upstream_target(resource)?;
        if let Err(failure) = self.http_clients.to(url, headers, None).await?.challenge().await {
            self.resources.note_import(resource, Some((&failure.to_string(), &failure.in_full()))).await?;
            return Err(Error::invalid("upstream", format!("the upstream of {} {}", resource.name, failure.in_full())));
        }
        let found = match &resource.connection_kind {
            Some(ConnectionKind::OAuth(_)) => {
                self.discover(resource, &self.oauth(resource).await?, None).await.map(drop)
            }
            _ => Ok(()),
        };
        self.note_sign_in(resource, found).await
    }

    /// Otherwise only the person who tried would know that nobody can connect.
    pub(super) async fn note_sign_in<T>(&self, resource: &Resource, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Err(error) => {
                let cause = text::excerpt(&format!("{NO_SIGN_IN}: {}", error.public_message()), 400);
                self.resources.note_import(resource, Some((NO_SIGN_IN, &cause))).await?;
            }
            // Once the tools have been read, any other fault is an import's, and the next import clears it.
            Ok(_) if !resource.has_catalog || resource.import_fault.as_deref() == Some(NO_SIGN_IN) => {
                self.resources.note_import(resource, None).await?;
            }
            Ok(_) => {}
        }
        outcome
    }
}
