//! Where the gateway reaches a server, and that server's own credentials: headers, or part of its URL.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;

use super::command::check_command;
use super::{Command, Location, ResourceEdit, Resources};
use crate::crypto::keys::MasterKey;
use crate::error::{Error, Result};
use crate::service::change::Database;
use crate::service::model::{Actor, BUILT_IN, Event, Resource, names_command};
use crate::store::changes::Subject;
use crate::store::resources::{self, ResourceRow};
use crate::upstream::masking::{MASK, Secrets};

impl Resources {
    /// The URL to dial, and the headers that every request carries.
    pub(in crate::service) fn upstream_target(&self, resource: &Resource) -> Result<(Url, HeaderMap)> {
        let (mut url, headers) = self.url_and_headers(resource)?;
        set_user_part(&mut url, "", None);
        Ok((url, headers))
    }

    /// The upstream's own, such as the one that carries its credential.
    pub fn upstream_headers(&self, resource: &Resource) -> Result<HeaderMap> {
        self.open_headers(&resource.id, resource.sealed_upstream_header.as_deref())
    }

    /// The same, as they were typed.
    pub(in crate::service) fn upstream_header_lines(&self, resource: &Resource) -> Result<Option<String>> {
        let lines = resource.sealed_upstream_header.as_deref().map(|sealed| self.master_key.open(&resource.id, sealed));
        Ok(lines.transpose()?.map(|lines| String::from_utf8_lossy(&lines).trim().to_owned()))
    }

    /// Its URL or its command, with the secrets masked.
    pub fn shown_upstream(&self, resource: &Resource) -> Result<Option<String>> {
        Ok(self.command(resource)?.map(|command| command.shown()).or_else(|| resource.upstream.clone()))
    }

    /// With its secrets.
    pub fn upstream_url(&self, resource: &Resource) -> Result<Url> {
        let shown = resource.upstream.as_deref().ok_or_else(|| not_behind_gateway(&resource.name))?;
        self.open_url(&resource.id, shown, resource.sealed_upstream_url.as_deref())
    }

    /// For what an upstream says, which may quote the credential that it was sent.
    pub(in crate::service) fn upstream_secrets(&self, resource: &Resource) -> Result<Secrets> {
        match self.command(resource)? {
            Some(command) => Ok(command.all_secrets()),
            None if resource.sealed_upstream_url.is_none() && resource.sealed_upstream_header.is_none() => {
                Ok(Secrets::default())
            }
            None => self.url_and_headers(resource).map(|(url, headers)| Secrets::of(&url, &headers)),
        }
    }

    /// What [`Self::add`] would refuse about an upstream, for whoever adds several and wants all or none.
    pub fn check_upstream(&self, location: Location<'_>, headers: Option<&str>) -> Result<()> {
        headers.map(parse_headers).transpose()?;
        match location {
            Location::Command(command) => check_command(command),
            Location::Upstream(url) | Location::Uri(url) => parse_new_url(url).map(drop),
        }
    }

    /// Whether adding this would give the same server, with the same credentials. An import may have added a slash.
    pub fn has_upstream(&self, resource: &Resource, location: Location<'_>, headers: Option<&str>) -> Result<bool> {
        match (location, self.command(resource)?) {
            (Location::Command(given), Some(stored)) => {
                Ok(Command { is_unconfined: given.is_unconfined, ..stored } == *given)
            }
            (Location::Upstream(url), None) if resource.upstream.is_some() => {
                let [given, stored] = [parse_url(url)?, self.upstream_url(resource)?].map(|mut url| {
                    let path = url.path().trim_end_matches('/').to_owned();
                    url.set_path(&path);
                    url
                });
                let headers = headers.map(parse_headers).transpose()?.unwrap_or_default();
                Ok(given == stored && headers == self.upstream_headers(resource)?)
            }
            _ => Ok(false),
        }
    }

    /// Also says whether the upstream is now another server.
    pub(super) fn edit_upstream(
        &self,
        actor: &Actor,
        row: &mut ResourceRow,
        edit: &ResourceEdit<'_>,
        event: Event,
    ) -> Result<(Event, bool)> {
        let (was_command, has_header) =
            (names_command(row.upstream.as_deref()), edit.upstream_header.flatten().is_some());
        if row.uri.is_some() || row.name == BUILT_IN {
            let is_given = edit.upstream.is_some() || edit.command.is_some() || has_header;
            return if is_given { Err(not_behind_gateway(&row.name)) } else { Ok((event, false)) };
        }
        match (edit.command, edit.upstream) {
            (Some(_), _) | (_, None) if has_header && (was_command || edit.command.is_some()) => Err(Error::invalid(
                "upstream_header",
                t!("a command gets no headers; give it a variable with --secret-env"),
            )),
            (Some(command), _) => {
                row.protocol = None;
                Ok((self.set_command(actor, row, command, event)?, !was_command))
            }
            (None, Some(url)) if was_command => {
                actor.require_operator(t!("replace a command"))?;
                (row.upstream, row.sealed_command) =
                    (Some(seal_url(&self.master_key, &row.id, &parse_new_url(url)?)?.0), None);
                Ok((self.edit_url(row, edit, event)?.0, true))
            }
            (None, None) if was_command => Ok((event, false)),
            (None, _) => self.edit_url(row, edit, event),
        }
    }

    /// A stored credential never follows to another origin: nobody can read it back, so nobody may have it
    /// sent to a host of their choosing either.
    fn edit_url(&self, row: &mut ResourceRow, edit: &ResourceEdit<'_>, mut event: Event) -> Result<(Event, bool)> {
        let mut url =
            self.open_url(&row.id, row.upstream.as_deref().unwrap_or_default(), row.sealed_upstream_url.as_deref())?;
        let (mut lines, mut has_moved) = (edit.upstream_header, false);
        if let Some(typed) = edit.upstream {
            let new = unmasked(parse_url(typed)?, &url)?;
            has_moved = new.origin() != url.origin();
            if has_moved && row.sealed_upstream_header.is_some() {
                lines.get_or_insert(None);
            }
            if (new.query(), new.username(), new.password()) != (url.query(), url.username(), url.password()) {
                event = event.with("upstream_secrets", "changed");
            }
            let (shown, sealed) = seal_url(&self.master_key, &row.id, &new)?;
            (url, row.upstream, row.sealed_upstream_url) = (new, Some(shown), sealed);
        }
        if let Some(lines) = lines {
            row.sealed_upstream_header =
                lines.map(|lines| self.master_key.seal(&row.id, lines.as_bytes())).transpose()?;
            event = event.with("upstream_header", if lines.is_some() { "set" } else { "none" });
        }
        let stored = self.open_headers(&row.id, row.sealed_upstream_header.as_deref())?;
        if has_user_part(&url) && stored.contains_key(AUTHORIZATION) {
            let message = t!("the URL's user part is sent as Authorization: give either it or that header");
            return Err(Error::invalid("upstream", message));
        }
        Ok((event.with("upstream", &row.upstream), has_moved))
    }

    /// The URL's user part is among the headers too.
    fn url_and_headers(&self, resource: &Resource) -> Result<(Url, HeaderMap)> {
        let (url, mut headers) = (self.upstream_url(resource)?, self.upstream_headers(resource)?);
        if has_user_part(&url) {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let encoded = STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>());
            headers.extend(parse_headers(&format!("Authorization: Basic {encoded}"))?);
        }
        Ok((url, headers))
    }

    fn open_url(&self, id: &str, shown: &str, sealed: Option<&[u8]>) -> Result<Url> {
        let shown = parse_url(shown)?;
        let Some(sealed) = sealed else {
            return Ok(shown);
        };
        let mut url = parse_url(&String::from_utf8_lossy(&self.master_key.open(&place(id), sealed)?))?;
        url.set_path(shown.path());
        Ok(url)
    }

    fn open_headers(&self, id: &str, sealed: Option<&[u8]>) -> Result<HeaderMap> {
        let lines = sealed.map(|sealed| self.master_key.open(id, sealed)).transpose()?;
        lines.map_or(Ok(HeaderMap::new()), |lines| parse_headers(&String::from_utf8_lossy(&lines)))
    }
}

impl Resource {
    /// The same server at another path, for trying where a redirect leads.
    pub fn with_upstream_path(&self, path: &str) -> Result<Self> {
        let mut url = parse_url(self.upstream.as_deref().ok_or_else(|| not_behind_gateway(&self.name))?)?;
        url.set_path(path);
        let mut moved = self.clone();
        moved.upstream = Some(url.into());
        Ok(moved)
    }
}

/// A URL that was edited from its shown form keeps the parts that are still masked.
fn unmasked(mut typed: Url, stored: &Url) -> Result<Url> {
    let (keeps_query, keeps_user) = (typed.query() == Some(MASK), typed.username() == MASK);
    let is_partly_masked = !keeps_query && typed.query().is_some_and(|query| query.split('&').any(|pair| pair == MASK));
    if is_partly_masked || (keeps_query || keeps_user) && typed.origin() != stored.origin() {
        let message =
            t!("{mask} stands for a stored secret, which stays with its server: write the URL in full", mask = MASK);
        return Err(Error::invalid("upstream", message));
    }
    if keeps_query {
        typed.set_query(stored.query());
    }
    if keeps_user {
        set_user_part(&mut typed, stored.username(), stored.password());
    }
    Ok(typed)
}

pub(super) fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url =
        url.ok_or_else(|| Error::invalid("upstream", t!("an upstream is a URL such as http://127.0.0.1:8000/mcp")))?;
    if url.fragment().is_some() {
        return Err(Error::invalid("upstream", t!("an upstream's URL has no fragment; write # as %23")));
    }
    Ok(url)
}

/// A new resource has no stored secret for a mask to stand for.
pub(super) fn parse_new_url(text: &str) -> Result<Url> {
    let url = parse_url(text)?;
    if url.query() == Some(MASK) || url.username() == MASK {
        return Err(Error::invalid("upstream", t!("{mask} hides a secret: write the URL in full", mask = MASK)));
    }
    Ok(url)
}

fn parse_headers(lines: &str) -> Result<HeaderMap> {
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let mut value = HeaderValue::from_str(value.trim()).ok().filter(|value| !value.is_empty())?;
        value.set_sensitive(true);
        Some((name.trim().parse::<HeaderName>().ok()?, value))
    };
    let lines = lines.trim_start_matches('\u{FEFF}').lines().filter(|line| !line.trim().is_empty());
    let headers =
        lines.map(header).collect::<Option<HeaderMap>>().filter(|it| !it.is_empty() && it.len() == it.keys_len());
    headers.ok_or_else(|| {
        Error::invalid("upstream_header", t!("write each header once and on one line, as `Authorization: Bearer ...`"))
    })
}

fn has_user_part(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

fn set_user_part(url: &mut Url, name: &str, password: Option<&str>) {
    // Only a URL without a host refuses these.
    let _ = (url.set_username(name), url.set_password(password));
}

fn place(id: &str) -> String {
    format!("upstream url {id}")
}

fn not_behind_gateway(name: &str) -> Error {
    Error::invalid("upstream", t!("{name} is not behind the gateway", name))
}

/// Encrypts or masks the queries that 0.1.0 stored in plain text, in resources and in the audit log.
pub(in crate::service) async fn seal_upstream_urls(db: &Database, master_key: &MasterKey) -> Result<()> {
    let mut conn = db.reader();
    if resources::with_plain_query(&mut conn).await?.is_empty()
        && resources::events_with_plain_query(&mut conn).await?.is_empty()
    {
        return Ok(());
    }
    let mut change = db.exclusive_change().await?;
    for (id, url) in resources::with_plain_query(&mut change.tx).await? {
        let (shown, sealed) = seal_url(master_key, &id, &parse_url(&url)?)?;
        resources::set_upstream(&mut change.tx, &id, &shown, sealed.as_deref()).await?;
    }
    for (id, mut detail) in resources::events_with_plain_query(&mut change.tx).await? {
        let url = detail.get("upstream").and_then(|url| url.as_str()?.split('?').next());
        detail.0.insert("upstream".into(), format!("{}?{MASK}", url.unwrap_or_default()).into());
        resources::set_event_detail(&mut change.tx, &id, &detail).await?;
    }
    change.evict(Subject::Everything);
    change.commit_without_waiting().await?;
    Ok(db.erase_old_rows().await?)
}

/// The URL as it is shown, and sealed if that hides anything.
pub(super) fn seal_url(master_key: &MasterKey, id: &str, url: &Url) -> Result<(String, Option<Vec<u8>>)> {
    let mut shown = url.clone();
    shown.set_query(url.query().map(|_| MASK));
    set_user_part(&mut shown, if has_user_part(url) { MASK } else { "" }, None);
    let is_secret = url.query().is_some() || has_user_part(url);
    let sealed = is_secret.then(|| master_key.seal(&place(id), url.as_str().as_bytes())).transpose()?;
    Ok((shown.into(), sealed))
}
