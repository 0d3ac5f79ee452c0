//! Where Microsoft Entra departs from plain OpenID Connect.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::Providers;
use super::claims::Claims;
use super::discovery::Discovered;
use super::groups::Claimed;
use crate::crypto::assertion::Assertion;
use crate::error::Result;
use crate::message::Message;
use crate::policy::redirect;
use crate::service::model::Provider;

/// The issuers of the global cloud, the US government's and China's, for both versions of tokens.
const HOSTS: [&str; 6] = [
    "login.microsoftonline.com",
    "login.microsoftonline.us",
    "login.partner.microsoftonline.cn",
    "login.chinacloudapi.cn",
    "sts.windows.net",
    "sts.chinacloudapi.cn",
];
/// External tenants each have a host below it.
const EXTERNAL_TENANTS: &str = ".ciamlogin.com";
/// Of 999 each. Entra lets a person be in 7,000 groups.
const MAX_PAGES: usize = 20;

#[derive(Deserialize)]
struct Page {
    value: Vec<DirectoryObject>,
    #[serde(rename = "@odata.nextLink")]
    next: Option<String>,
}

#[derive(Deserialize)]
struct DirectoryObject {
    id: String,
}

pub(super) fn is_issuer(url: &str) -> bool {
    redirect::host(url).is_some_and(|host| HOSTS.contains(&host.as_str()) || host.ends_with(EXTERNAL_TENANTS))
}

/// Then discovery would give another application's keys, and every sign-in would fail.
pub(super) fn names_other_application(provider: &Provider) -> bool {
    let (query, ours) = (provider.discovery_query.as_deref(), provider.client_id.as_deref());
    let mut parameters = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    parameters.any(|(name, id)| name == "appid" && !id.eq_ignore_ascii_case(ours.unwrap_or_default()))
}

impl Providers {
    /// For a person with too many groups for a token. The token's own link is to an API that has been shut down, so
    /// Graph is found by the userinfo endpoint, which is part of it in every cloud. `User.Read` is enough.
    pub(super) async fn groups_from_graph(
        &self,
        discovered: &Discovered,
        access_token: &str,
    ) -> Result<Claimed, Message> {
        let graph = discovered.userinfo_endpoint.as_ref().ok_or(t!("it has no userinfo endpoint"))?.origin();
        let mut url = format!("{}/v1.0/me/transitiveMemberOf?$select=id&$top=999", graph.ascii_serialization());
        let mut ids = BTreeSet::new();
        for _ in 0..MAX_PAGES {
            let page = self.get_from_provider::<Page>(&url, Some(access_token)).await;
            let page = page.map_err(|fault| t!("Microsoft Graph, asked for a person's many groups, {fault}", fault))?;
            ids.extend(page.value.into_iter().map(|group| group.id.to_ascii_lowercase()));
            match page.next {
                None => return Ok(Claimed::Ids(ids)),
                Some(next) if Url::parse(&next).is_ok_and(|next| next.origin() == graph) => url = next,
                Some(_) => break,
            }
        }
        Err(t!("Microsoft Graph's list of a person's groups has no end there"))
    }

    /// Entra lists an application's own signing key only if discovery names the application, which an admin may not
    /// know. The unverified `tid` only decides whether the same issuer is asked once more.
    pub(super) async fn is_signed_by_application_key(
        &self,
        provider: &Provider,
        token: &Assertion<'_>,
        claims: &Claims,
    ) -> Result<bool> {
        let (Some(_), Some(client_id), None) = (&claims.tid, &provider.client_id, &provider.discovery_query) else {
            return Ok(false);
        };
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("appid", client_id).finish();
        let named = Provider { discovery_query: Some(query), ..provider.clone() };
        Ok(token.is_signed_by(&self.discover(&named, Duration::ZERO).await?.keys))
    }
}
