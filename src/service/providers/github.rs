//! Signing in at GitHub, which has no ID token: its API says who is there.

use std::collections::BTreeSet;

use http::StatusCode;
use oauth2::AuthType;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::groups::Claimed;
use super::word::{FROM_BEFORE_GROUPS, Token, Unvouched};
use super::{Providers, Vouched};
use crate::error::Result;
use crate::message::Message;
use crate::policy::params::Params;
use crate::service::model::{Joining, Provider, ProviderKind};

pub const GITHUB_URL: &str = "https://github.com";
/// A team comes with its whole organisation, and a hundred would not fit the limit of an answer.
const PER_PAGE: usize = 50;
const MAX_PAGES: usize = 40;

#[derive(Deserialize)]
struct Account {
    /// The subject. A login can be given up, and taken by somebody else.
    id: u64,
    login: String,
}

#[derive(Deserialize)]
struct Address {
    email: String,
    primary: bool,
    verified: bool,
}

#[derive(Deserialize)]
struct Organisation {
    login: String,
}

#[derive(Deserialize)]
struct Membership {
    organization: Organisation,
}

#[derive(Deserialize)]
struct Team {
    slug: String,
    organization: Organisation,
}

impl Providers {
    pub(super) async fn github_url(&self, provider: &Provider, state: &str, again: bool) -> Result<String> {
        let more: &[_] = if again { &[("prompt", "select_account")] } else { &[] };
        let scope = if self.uses_groups(provider).await? { "user:email read:org" } else { "user:email" };
        self.authorization_url(provider, endpoint(provider, "authorize")?, state, scope, more).await
    }

    pub(super) async fn github_answer(&self, provider: &Provider, state: &str, answer: &Params) -> Result<Vouched> {
        let token_endpoint = endpoint(provider, "access_token")?;
        let tokens = self.redeem_at_provider(provider, token_endpoint, AuthType::RequestBody, state, answer).await?;
        let (api, token) = (api_of(&provider.url), Some(tokens.access_token.as_str()));
        let account = self.get_from_provider::<Account>(&format!("{api}/user"), token).await;
        let account = account.map_err(|fault| provider.unusable(t!("its API {fault}", fault)))?;
        // A person can take `read:org` out of the address, so there is no sign-in without their groups.
        let reads_groups = self.uses_groups(provider).await?;
        let groups = match reads_groups {
            true => self.github_groups(&api, &tokens.access_token).await.map_err(|cause| provider.unusable(cause))?,
            false => BTreeSet::new(),
        };
        let is_refresh_token = tokens.refresh_token.is_some();
        let value = tokens.refresh_token.clone().unwrap_or_else(|| tokens.access_token.clone());
        let vouched = Vouched {
            subject: account.id.to_string(),
            name: Some(account.login),
            groups: Claimed::All(groups),
            token: Some(Token { value, is_refresh_token, reads_groups, has_groups_scope: reads_groups }),
            ..Vouched::default()
        };
        let profile = async {
            let addresses =
                self.get_from_provider::<Vec<Address>>(&format!("{api}/user/emails?per_page=100"), token).await;
            let mut addresses = addresses.map_err(|fault| t!("its list of e-mail addresses {fault}", fault))?;
            addresses.retain(|address| address.verified);
            addresses.sort_by_key(|address| !address.primary);
            let verified_emails = addresses.into_iter().map(|address| address.email).collect();
            Ok(Vouched { verified_emails, ..Vouched::default() })
        };
        self.with_profile(provider, vouched, profile).await
    }

    /// Whatever else happens, `token` is then the one to ask with next time.
    pub(super) async fn ask_github(
        &self,
        provider: &Provider,
        subject: &str,
        token: &mut Option<Token>,
    ) -> Result<Claimed, Unvouched> {
        let token = token.as_mut().ok_or_else(|| Unvouched::Unknown("there is no token".into()))?;
        let (api, mut access_token) = (api_of(&provider.url), token.value.clone());
        if token.is_refresh_token {
            let endpoint = endpoint(provider, "access_token")?;
            let tokens = self.refresh_at_provider(provider, endpoint, AuthType::RequestBody, &token.value).await?;
            (access_token, token.is_refresh_token) = (tokens.access_token, tokens.refresh_token.is_some());
            token.value = tokens.refresh_token.unwrap_or_else(|| access_token.clone());
        }
        match self.get_from_provider::<Account>(&format!("{api}/user"), Some(&access_token)).await {
            Ok(account) if account.id.to_string() == subject => {}
            Ok(_) => return Err(Unvouched::Unknown("its API describes somebody else".into())),
            Err(fault) if fault.status == Some(StatusCode::UNAUTHORIZED) => {
                return Err(Unvouched::Refused("refused their token".into()));
            }
            // Any other 403 may be a rate limit.
            Err(fault)
                if fault.status == Some(StatusCode::FORBIDDEN)
                    && fault.message.iter().any(|it| it.contains("suspended")) =>
            {
                return Err(Unvouched::Refused("has suspended their account".into()));
            }
            Err(fault) => return Err(Unvouched::Unknown(format!("its API {fault}"))),
        }
        match (token.reads_groups, self.uses_groups(provider).await?) {
            (true, true) => self.github_groups(&api, &access_token).await.map(Claimed::All).map_err(Unvouched::from),
            // A GitHub account outlasts a job, so without its organisations this vouches for nothing.
            (false, true) if provider.joining == Joining::Groups => Err(Unvouched::Unknown(FROM_BEFORE_GROUPS.into())),
            _ => Ok(Claimed::All(BTreeSet::new())),
        }
    }

    /// Each organisation as `acme`, and each team as `acme/site`.
    async fn github_groups(&self, api: &str, token: &str) -> Result<BTreeSet<String>, Message> {
        // For the token of a GitHub App, the plain list of organisations is always empty.
        let organisations = match token.starts_with("ghu_") {
            true => {
                let memberships =
                    self.all_pages::<Membership>(&format!("{api}/user/memberships/orgs?state=active&"), token).await?;
                memberships.into_iter().map(|membership| membership.organization).collect()
            }
            false => self.all_pages::<Organisation>(&format!("{api}/user/orgs?"), token).await?,
        };
        let teams = self.all_pages::<Team>(&format!("{api}/user/teams?"), token).await?;
        let teams = teams.into_iter().map(|team| format!("{}/{}", team.organization.login, team.slug));
        Ok(organisations.into_iter().map(|it| it.login).chain(teams).map(|name| name.to_lowercase()).collect())
    }

    async fn all_pages<T: DeserializeOwned>(&self, url: &str, token: &str) -> Result<Vec<T>, Message> {
        let mut all = Vec::new();
        for number in 1..=MAX_PAGES {
            let page =
                self.get_from_provider::<Vec<T>>(&format!("{url}per_page={PER_PAGE}&page={number}"), Some(token)).await;
            all.extend(page.map_err(|fault| t!("its list of organisations or teams {fault}", fault))?);
            if all.len() < number * PER_PAGE {
                return Ok(all);
            }
        }
        Err(t!("a person has more than {max} organisations or teams there", max = MAX_PAGES * PER_PAGE))
    }
}

impl Provider {
    /// Why joining by domain cannot be relied on here, and the way out.
    pub fn joining_caveat(&self) -> Option<Message> {
        let caveat = t!(
            "GitHub Enterprise Server does not verify e-mail addresses, so joining by domain admits nobody, \
                      or any account if that version calls every address verified. An admin can invite people, or let anyone join, which admits only that server's accounts"
        );
        let is_by_domain = self.kind == ProviderKind::GitHub && self.joining == Joining::Domains;
        (is_by_domain && !is_hosted_by_github(&self.url)).then_some(caveat)
    }
}

fn is_hosted_by_github(url: &str) -> bool {
    url == GITHUB_URL || url.ends_with(".ghe.com")
}

pub(in crate::service) fn endpoint(provider: &Provider, name: &str) -> Result<Url> {
    Url::parse(&format!("{}/login/oauth/{name}", provider.url)).map_err(|fault| provider.unusable(fault.to_string()))
}

/// GitHub's own hosts have their API on another host, and GitHub Enterprise Server under a path.
fn api_of(url: &str) -> String {
    if is_hosted_by_github(url) { url.replacen("://", "://api.", 1) } else { format!("{url}/api/v3") }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_api_is_where_each_kind_of_github_has_it() {
        assert_eq!(super::api_of("https://github.com"), "https://api.github.com");
        assert_eq!(super::api_of("https://studio.ghe.com"), "https://api.studio.ghe.com");
        assert_eq!(super::api_of("https://git.example.com"), "https://git.example.com/api/v3");
    }
}
