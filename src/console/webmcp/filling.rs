//! Checks what an assistant wants in a form, and gives the address at which the form is so filled in.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::console::extractors::Person;
use crate::console::form::Form;
use crate::console::keys::{Target, as_typed, choices, target};
use crate::console::page::Page;
use crate::console::terms::{Options, read_choice};
use crate::console::words::link;
use crate::error::{Error, Result, at};
use crate::policy::limits::Period;
use crate::policy::scope::Level;
use crate::policy::text::label;
use crate::policy::time::parse_span;
use crate::service::Service;
use crate::service::credentials::expiry;
use crate::service::resources::check_only;

/// A form with this field says who has filled it in.
const FILLED: (&str, &str) = ("filled", "assistant");
/// In characters, as for any key.
const MAX_NAME: usize = 100;

// Approving in advance is not here: that is for the person to think of.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyForm {
    /// The name of the server at which the key works. It can be left out if there is only one
    resource: Option<String>,
    /// For an admin: the service account that is to own the key
    user: Option<String>,
    /// What will hold the key, such as Nightly report
    name: Option<String>,
    /// How long it lasts, such as 12 hours or 30 days, or its last day, such as 2027-03-31
    expires: Option<String>,
    /// read only looks things up, and is the default. create also creates, edits and deletes
    #[schemars(with = "Option<Level>")]
    level: Option<String>,
    /// Further scopes that the resource declares
    scopes: Option<Vec<String>>,
    /// Only these toolsets. Without any, the key may use them all
    toolsets: Option<Vec<String>>,
    /// Only calls with these arguments, each as NAME=VALUE
    only: Option<Vec<String>>,
    /// Calls a minute
    rate: Option<NonZeroU32>,
    /// The most that one call may cost
    max_price: Option<u64>,
    /// The most that it may spend in budget_period
    budget: Option<u64>,
    /// total, daily or monthly
    budget_period: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevokeForm {
    /// The id of a key or grant, from the list
    id: String,
}

pub async fn key_form(service: &Service, person: &Person, wanted: KeyForm) -> Result<Value> {
    let target = find_target(service, person, &wanted).await?;
    let Target { owner, resource, .. } = &target;
    let name = wanted.name.map(|name| label(&name, "a key's name", MAX_NAME)).transpose().map_err(at("name"))?;
    let expires = wanted.expires.map(|span| lifetime(person, &span)).transpose()?;
    let mut fields =
        vec![(FILLED.0, FILLED.1.into()), ("user", owner.name.clone()), ("resource", resource.name.clone())];
    // A link has no empty value, and a form that is open keeps what is not named.
    let lists = [("scope", &wanted.scopes), ("toolsets", &wanted.toolsets), ("only", &wanted.only)];
    let emptied = lists.into_iter().filter(|(_, list)| list.as_ref().is_some_and(Vec::is_empty));
    fields.extend(emptied.map(|(name, _)| ("emptied", name.into())));
    let single = [
        ("name", name),
        ("expires", expires),
        ("level", wanted.level.map(|level| level.trim().to_lowercase())),
        ("only", wanted.only.map(|lines| lines.join("\n"))),
        ("rate", wanted.rate.map(|rate| rate.to_string())),
        ("max_price", wanted.max_price.map(|price| price.to_string())),
        ("budget", wanted.budget.map(|budget| budget.to_string())),
    ];
    fields.extend(single.into_iter().filter_map(|(name, value)| Some((name, value?))));
    if let Some(period) = wanted.budget_period {
        let period: Period = period.parse().map_err(at("budget_period"))?;
        fields.push(("budget_period", period.to_string()));
    }
    fields.extend(wanted.scopes.iter().flatten().map(|name| ("scope", name.trim().to_owned())));
    fields.extend(wanted.toolsets.iter().flatten().map(|name| ("toolsets", name.trim().to_lowercase())));

    let form = Form::default().with("level", Level::Read);
    check_offered(&person.page, &fields.iter().fold(form, |form, (name, value)| form.with(name, value)), &target)?;
    Ok(json!({
        "open": link("/keys/new", fields.iter().map(|(name, value)| (*name, value.as_str()))),
        "notice": "The form is filled in, and no key is made yet. Ask the person to check it and press the button.",
    }))
}

pub async fn revoke_form(service: &Service, person: &Person, wanted: RevokeForm) -> Result<Value> {
    let listed = service.credentials.get(person.session.person(), &wanted.id).await?;
    if !listed.status(service.now()).is_live() {
        return Err(Error::Conflict("it has expired or been revoked already".into()));
    }
    Ok(json!({
        "open": link(&format!("/credentials/{}", listed.credential.id), [FILLED]),
        "notice": "The form is open, and nothing is revoked yet. Ask the person to check it and press the button.",
    }))
}

async fn find_target(service: &Service, person: &Person, wanted: &KeyForm) -> Result<Target> {
    let form = Form::default().with("user", wanted.user.as_deref().unwrap_or_default());
    let resources = choices(service, person, &form).await?.resources;
    let names: Vec<_> = resources.iter().map(|resource| resource.name.as_str()).collect();
    let resource = match (wanted.resource.as_deref(), names.as_slice()) {
        (Some(name), _) | (None, &[name]) => name,
        (None, _) => return Err(not_offered("resource", &names)),
    };
    match target(service, person, &form.with("resource", resource)).await {
        Err(Error::Invalid { field: "resource", .. }) => Err(not_offered("resource", &names)),
        found => found,
    }
}

fn lifetime(person: &Person, text: &str) -> Result<String> {
    let page = &person.page;
    expiry(Some(text), &page.config.settings, page.now, Some(&page.locale.zone))?;
    Ok(parse_span(text).map_or_else(|| text.trim().to_owned(), |span| as_typed(page, span)))
}

fn check_offered(page: &Page, form: &Form, Target { resource, access, ceiling, .. }: &Target) -> Result<()> {
    let options = Options::new(&resource.catalog, access, *ceiling, form);
    let levels = options.levels.iter().filter(|option| option.available).map(|option| option.level.as_str());
    let scopes = options.scopes.iter().map(|(name, _)| *name);
    for (field, offered) in [("level", levels.collect()), ("scope", scopes.collect()), ("toolsets", options.toolsets)] {
        let offered: Vec<&str> = offered;
        if form.fields().any(|(name, value)| name == field && !offered.contains(&value)) {
            return Err(not_offered(field, &offered));
        }
    }
    let choice = read_choice(page, form, &resource.catalog)?;
    if choice.extra_scopes != form.all("scope") {
        return Err(Error::invalid("scope", "one of these scopes needs the level create"));
    }
    choice.limits.validate().map_err(|(field, message)| Error::invalid(field, message))?;
    check_only(&choice.limits.only, resource)
}

fn not_offered(field: &'static str, offered: &[&str]) -> Error {
    let offered = if offered.is_empty() { "nothing".into() } else { offered.join(", ") };
    Error::invalid(field, format!("for {field}, the form offers: {offered}"))
}
