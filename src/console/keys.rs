//! Making a key, and showing it once.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::State;
use axum::routing::get;
use serde_json::json;

use super::extractors::{Person, Posted};
use super::form::{Form, Query};
use super::get_connected::clients::{claude_code_command, name_in_client};
use super::page::Page;
use super::reply::{Reply, show};
use super::routes::Routes;
use super::terms::{Options, has_limits, read_choice, read_toolsets};
use crate::app::App;
use crate::crypto::secret::Secret;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::blocklist::Blocked;
use crate::policy::decision::Access;
use crate::policy::scope::Level;
use crate::policy::text::capitalised;
use crate::policy::time::{DAY, HOUR, MINUTE, format_span, parse_span};
use crate::service::Service;
use crate::service::credentials::{Narrowed, NewKey};
use crate::service::model::{Listed, Resource, User};
use crate::service::resources::known_toolsets;

/// What a link may fill in. Approving in advance is not among it: that is for the person to think of.
const LINK_FIELDS: [&str; 12] = [
    "filled",
    "user",
    "resource",
    "name",
    "expires",
    "level",
    "scope",
    "toolsets",
    "rate",
    "max_price",
    "budget",
    "budget_period",
];

pub fn routes() -> Routes {
    Routes::default().route("/keys/new", get(begin).post(create))
}

/// Whose key it will be, and for what.
pub struct Target {
    pub owner: User,
    pub resource: Arc<Resource>,
    pub access: Access,
    pub ceiling: Level,
}

#[derive(Template)]
#[template(path = "key_target.html")]
pub struct TargetPage<'a> {
    page: &'a Page,
    form: &'a Form,
    pub resources: Vec<Arc<Resource>>,
    /// Value and label. Empty unless there is a choice.
    owners: Vec<(String, String)>,
}

#[derive(Template)]
#[template(path = "key_form.html")]
struct FormPage<'a> {
    page: &'a Page,
    form: &'a Form,
    target: &'a Target,
    options: Options<'a>,
    longest: Message,
    arguments_kept_for: Option<Duration>,
}

impl FormPage<'_> {
    fn blocked_deeds(&self) -> Vec<String> {
        Blocked::ALL.iter().map(|entry| capitalised(&self.page.locale.say(&entry.deed()))).collect()
    }
}

#[derive(Template)]
#[template(path = "key_shown.html")]
struct ShownPage<'a> {
    page: &'a Page,
    key: &'a Listed,
    narrowed: Option<Narrowed>,
    secret: &'a str,
    is_successor: bool,
    needs_connection: bool,
    /// It is no MCP server, so no client's lines would work.
    is_http_api: bool,
    command: String,
    configuration: String,
}

async fn begin(State(App { service, .. }): State<App>, person: Person, Query(query): Query) -> Reply {
    let settings = &service.config().await?.settings;
    let lifetime = as_typed(&person.page, settings.key_lifetime.min(settings.key_max_lifetime));
    let mut form = Form::default().with("expires", lifetime).with("level", Level::Read);
    for (name, value) in query.fields().filter(|(_, value)| !value.is_empty()) {
        // The spellings of the commands' flags count too, since a limit that is passed over makes a wider key.
        form = match name.to_lowercase().replace('-', "_").as_str() {
            "scope" => with_scope(form, value),
            "toolsets" | "toolset" => {
                value.split(',').fold(form, |form, toolset| form.with("toolsets", toolset.to_lowercase()))
            }
            "only" => {
                let lines = format!("{}\n{value}", form.text("only"));
                form.with("only", lines.trim())
            }
            name if LINK_FIELDS.contains(&name) => form.with(name, value),
            _ => form,
        };
    }
    if form.optional("resource").is_none() {
        let choices = choices(&service, &person, &form).await?;
        match (choices.resources.as_slice(), choices.owners.is_empty()) {
            ([only], true) => form = Form::with(form, "resource", only.name.clone()),
            _ => return show(choices),
        }
    }
    match target(&service, &person, &form).await {
        Ok(target) => {
            let level = form.text("level").parse().unwrap_or(Level::Read).min(target.ceiling);
            let mut form = form.with("level", level);
            if let Err(error) = check_toolsets(&form, &target) {
                form = form.rejected(error)?;
            }
            form_page(&service, &person.page, &target, &form).await
        }
        Err(error) => choose_again(&service, &person, &form.rejected(error)?).await,
    }
}

/// A scope as OAuth writes it: levels, of which the highest counts, and the resource's own scopes.
fn with_scope(form: Form, scope: &str) -> Form {
    let level = scope.split_whitespace().filter_map(|word| word.parse::<Level>().ok()).max();
    let extras = scope.split_whitespace().filter(|word| word.parse::<Level>().is_err());
    let form = extras.fold(form, |form, extra| form.with("scope", extra));
    level.into_iter().fold(form, |form, level| form.with("level", level))
}

/// A link that asks for less than everything must not lead to a key that has everything.
fn check_toolsets(form: &Form, Target { owner, resource, access, .. }: &Target) -> Result<()> {
    let asked = known_toolsets(read_toolsets(form).as_deref(), resource)?.names().unwrap_or_default();
    match asked.iter().find(|name| !access.toolsets.holds(Some(name))) {
        Some(barred) => {
            Err(Error::invalid("toolsets", t!("{name} may not use the toolset {barred}", name = owner.name, barred)))
        }
        None => Ok(()),
    }
}

async fn create(State(App { service, .. }): State<App>, Posted(person, form): Posted<Person>) -> Reply {
    let target = match target(&service, &person, &form).await {
        Ok(target) => target,
        Err(error) => return choose_again(&service, &person, &form.rejected(error)?).await,
    };
    if form.optional("preview").is_some() {
        return form_page(&service, &person.page, &target, &form).await;
    }
    let created = async {
        let choice = read_choice(&person.page, &form, &target.resource.catalog)?;
        if let Some(scope) = form.all("scope").iter().find(|ticked| !choice.extra_scopes.contains(*ticked)) {
            return Err(Error::invalid(
                "scope",
                t!("the scope {scope} needs \"Read and create\"; choose that, or clear it", scope),
            ));
        }
        let (name, expires) = (form.optional("name"), form.optional("expires"));
        let new = NewKey { user: &target.owner.id, resource: &target.resource.id, name, expires, choice };
        service.credentials.create_key_in(person.session.person(), new, &person.page.locale.zone).await
    };
    match form.once(&service, created).await {
        Ok((key, secret)) => show_key(&person.page, &key, None, &secret, &target.resource),
        Err(error) => form_page(&service, &person.page, &target, &form.rejected(error)?).await,
    }
}

/// The only page that ever holds a key. It answers the POST itself, so the key is in no URL and no cookie.
pub fn show_key(page: &Page, key: &Listed, narrowed: Option<Narrowed>, secret: &Secret, resource: &Resource) -> Reply {
    let (secret, name) = (secret.expose(), &name_in_client(resource));
    let server =
        json!({ "type": "http", "url": resource.uri, "headers": { "Authorization": format!("Bearer {secret}") } });
    show(ShownPage {
        page,
        key,
        narrowed,
        secret,
        is_successor: key.credential.lineage != key.credential.id,
        needs_connection: resource.needs_own_connection(),
        is_http_api: resource.catalog.has_routes(),
        command: format!("{} --header 'Authorization: Bearer {secret}'", claude_code_command(name, &resource.uri)),
        configuration: format!("{:#}", json!({ "mcpServers": { name: server } })),
    })
}

pub async fn target(service: &Service, Person { session, .. }: &Person, form: &Form) -> Result<Target> {
    let beside = |field| move |error| if let Error::NotFound(why) = error { Error::invalid(field, why) } else { error };
    let owner = service.users.get(session.person(), form.optional("user").unwrap_or(&session.user.id)).await;
    let owner = owner.map_err(beside("user"))?;
    if !session.person().speaks_for(&owner) {
        return Err(Error::invalid("user", t!("people make their own keys; an admin makes them for service accounts")));
    }
    let view = service.view().await?;
    let resource =
        service.resources.visible(session.person(), form.text("resource")).await.map_err(beside("resource"))?;
    let no_access = || {
        Error::invalid(
            "resource",
            t!("there is no access to {resource} for {owner}", resource = resource.name, owner = owner.name),
        )
    };
    let access = view.owner(&owner.id).await?.ok_or_else(no_access)?.access(&resource);
    let ceiling = access.level.ok_or_else(no_access)?;
    Ok(Target { owner, resource, access, ceiling })
}

pub async fn choices<'a>(service: &Service, person: &'a Person, form: &'a Form) -> Result<TargetPage<'a>> {
    let user = &person.session.user;
    let accounts = service.users.service_accounts(person.session.person()).await?;
    let mut owners: Vec<_> = accounts
        .into_iter()
        .map(|account| {
            (account.name.clone(), person.page.locale.say(&t!("{name} (service account)", name = account.name)))
        })
        .collect();
    if !owners.is_empty() {
        owners.insert(0, (user.name.clone(), person.page.locale.say(&t!("{name} (you)", name = user.name))));
    }
    let view = service.view().await?;
    let own = view.owner(&user.id).await?;
    let is_open = |resource: &&Arc<Resource>| {
        !owners.is_empty() || own.as_ref().is_some_and(|own| own.access(resource).level.is_some())
    };
    Ok(TargetPage {
        page: &person.page,
        form,
        resources: view.resources.iter().filter(is_open).cloned().collect(),
        owners,
    })
}

async fn choose_again(service: &Service, person: &Person, form: &Form) -> Reply {
    form.show(choices(service, person, form).await?)
}

async fn form_page(service: &Service, page: &Page, target: &Target, form: &Form) -> Reply {
    let config = service.config().await?;
    let (longest, arguments_kept_for) =
        (in_words(config.settings.key_max_lifetime), config.arguments_kept_for(&target.resource));
    let options = Options::new(&target.resource.catalog, &target.access, target.ceiling, form);
    form.show(FormPage { page, form, target, options, longest, arguments_kept_for })
}

/// `90d` as "90 days".
pub fn in_words(span: Duration) -> Message {
    let count = |unit: Duration| span.as_secs() / unit.as_secs();
    let divides = |unit: Duration| !span.is_zero() && span.as_secs().is_multiple_of(unit.as_secs());
    match span.as_secs() {
        _ if divides(DAY) => plural!(count(DAY), "{n} day", "{n} days"),
        _ if divides(HOUR) => plural!(count(HOUR), "{n} hour", "{n} hours"),
        _ if divides(MINUTE) => plural!(count(MINUTE), "{n} minute", "{n} minutes"),
        seconds => plural!(seconds, "{n} second", "{n} seconds"),
    }
}

/// For a field, so in the reader's words only if those read back the same.
pub fn as_typed(page: &Page, span: Duration) -> String {
    let words = page.locale.say(&in_words(span));
    if parse_span(&words) == Some(span) { words } else { format_span(span) }
}
