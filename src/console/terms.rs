//! The fields that the key form and consent share: level, scopes, toolsets and limits.

use std::collections::BTreeSet;

use super::form::Form;
use super::page::Page;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::arguments::Only;
use crate::policy::catalog::{Catalog, UnknownActions};
use crate::policy::decision::{Access, Authority, argument_limits, preview};
use crate::policy::limits::{Limits, Period, parse_amount, parse_rate};
use crate::policy::scope::{Level, Scope};
use crate::policy::toolsets::Toolsets;
use crate::service::credentials::Choice;

const LIMIT_FIELDS: [&str; 4] = ["rate", "max_price", "budget", "auto_approve"];

/// What can be chosen at one resource, and what each level would allow with the rest of the form as it is.
pub struct Options<'a> {
    pub catalog: &'a Catalog,
    pub levels: [LevelOption<'a>; 2],
    /// Name and description.
    pub scopes: Vec<(&'a str, Message)>,
    pub toolsets: Vec<&'a str>,
    /// Ticked by a link or at another resource, and not on offer. They stay ticked until the person clears them,
    /// because a form with none ticked gives every toolset.
    pub unavailable_toolsets: Vec<String>,
    all_toolsets: bool,
}

pub struct LevelOption<'a> {
    pub level: Level,
    pub available: bool,
    pub allowed: Vec<&'a str>,
    /// On their arguments, as sentences.
    pub limits: Vec<Message>,
}

impl<'a> Options<'a> {
    pub fn new(catalog: &'a Catalog, access: &Access, ceiling: Level, form: &Form) -> Self {
        let offered: Vec<_> = catalog.toolsets().into_iter().filter(|name| access.toolsets.holds(Some(name))).collect();
        let ticked: BTreeSet<_> = form.all("toolsets").into_iter().collect();
        let unavailable_toolsets = ticked.iter().filter(|name| !offered.contains(&name.as_str())).cloned().collect();
        let toolsets = if ticked.is_empty() { Toolsets::All } else { Toolsets::Only(ticked) };
        let option = |level| {
            let scope = Scope { level, extras: read_scopes(form, catalog, level).into_iter().collect() };
            let given =
                Authority { only: read_only_where(form).unwrap_or_default(), ..Authority::of(scope, toolsets.clone()) };
            let (allowed, limits) = (preview(&given, access, catalog), argument_limits(&given, access, catalog));
            LevelOption { level, available: level <= ceiling, allowed, limits }
        };
        let scopes = catalog.scopes.iter().filter(|(_, scope)| scope.level <= ceiling);
        Self {
            catalog,
            all_toolsets: toolsets.intersection(&access.toolsets) == Toolsets::All,
            levels: [Level::Read, Level::Create].map(option),
            scopes: scopes.map(|(name, scope)| (name.as_str(), describe(&scope.description, scope.level))).collect(),
            unavailable_toolsets,
            toolsets: offered,
        }
    }

    /// Whether actions that the catalog does not list would be allowed too.
    pub fn reaches_unlisted(&self, option: &LevelOption<'_>) -> bool {
        self.catalog.unknown_actions == UnknownActions::Create && option.level == Level::Create && self.all_toolsets
    }

    /// "2 of 3 tools".
    pub fn count(&self, option: &LevelOption<'_>) -> Message {
        let allowed = option.allowed.len();
        match (self.catalog.actions.len(), self.reaches_unlisted(option)) {
            (0, true) => t!("every tool that is not blocked"),
            (0, false) => t!("no tools are listed"),
            (total, true) => t!("{allowed} of {total} tools, and unlisted ones", allowed, total),
            (total, false) => t!("{allowed} of {total} tools", allowed, total),
        }
    }
}

fn describe(description: &str, level: Level) -> Message {
    match level {
        Level::Read => description.into(),
        Level::Create if description.is_empty() => t!("(only with Read and create)"),
        Level::Create => t!("{description} (only with Read and create)", description),
    }
}

pub fn advance_hint(page: &Page) -> Message {
    let unit = match &page.config.settings.price_unit {
        Some(unit) => {
            t!("Prices are in {unit}.", unit = unit.plural())
        }
        None => t!("Prices are in the resource's own units."),
    };
    Message::join([t!("Calls up to this price go ahead without asking you. It needs a budget."), unit], " ")
}

/// Whether the section of optional limits has something to show.
pub fn is_narrowed(form: &Form) -> bool {
    read_toolsets(form).is_some() || has_limits(form)
}

pub fn has_limits(form: &Form) -> bool {
    LIMIT_FIELDS.iter().chain(&["only"]).any(|field| form.optional(field).is_some())
}

pub fn read_choice(page: &Page, form: &Form, catalog: &Catalog) -> Result<Choice> {
    let level = form.optional("level").ok_or_else(|| Error::invalid("level", t!("choose what it may do")))?;
    let level = level.parse().map_err(at("level"))?;
    let extra_scopes = read_scopes(form, catalog, level);
    let limits = read_limits(page, form)?;
    limits.check_period(Period::Total).map_err(|(field, message)| Error::invalid(field, message))?;
    Ok(Choice { level, extra_scopes, toolsets: read_toolsets(form), limits })
}

pub fn read_limits(page: &Page, form: &Form) -> Result<Limits> {
    let unit = page.config.settings.price_unit.as_ref();
    let amount = |field| form.optional(field).map(|text| parse_amount(text, unit)).transpose().map_err(at(field));
    let period = form.optional("budget_period").map(str::parse).transpose().map_err(at("budget_period"))?;
    Ok(Limits {
        rate: form.optional("rate").map(parse_rate).transpose().map_err(at("rate"))?,
        max_price: amount("max_price")?,
        budget: amount("budget")?,
        budget_period: period.unwrap_or_default(),
        auto_approve: amount("auto_approve")?.unwrap_or(0),
        only: read_only_where(form)?,
        actions: None,
    })
}

pub fn read_only_where(form: &Form) -> Result<Only> {
    Only::parse(form.text("only").lines()).map_err(at("only"))
}

/// As a browser sends it back.
pub fn only_as_typed(only: &Only) -> String {
    only.pairs().join("\r\n")
}

/// The form for changing `limits`.
pub fn limits_form(limits: &Limits) -> Form {
    let auto_approve = Some(limits.auto_approve).filter(|amount| *amount > 0);
    let amounts = [limits.rate.map(i64::from), limits.max_price, limits.budget, auto_approve];
    let fields = LIMIT_FIELDS.into_iter().zip(amounts.map(|amount| amount.map(|amount| amount.to_string())));
    fields
        .fold(Form::default(), |form, (field, amount)| form.showing(field, amount.unwrap_or_default()))
        .showing("budget_period", limits.budget_period)
        .showing("only", only_as_typed(&limits.only))
}

/// Of the limits that were `typed` into a [`limits_form`], copies those that the person changed.
pub fn apply_edited_limits(form: &Form, typed: &Limits, stored: &mut Limits) {
    let source = |field| if form.is_edited(field) { typed } else { &*stored };
    *stored = Limits {
        rate: source("rate").rate,
        max_price: source("max_price").max_price,
        budget: source("budget").budget,
        budget_period: source("budget_period").budget_period,
        auto_approve: source("auto_approve").auto_approve,
        only: source("only").only.clone(),
        actions: stored.actions.clone(),
    };
}

/// Choosing "read only" leaves out the scopes that need more, which a client may have asked for. Their labels say so.
fn read_scopes(form: &Form, catalog: &Catalog, level: Level) -> Vec<String> {
    let fits = |name: &String| catalog.scopes.get(name).is_none_or(|scope| scope.level <= level);
    form.all("scope").into_iter().filter(fits).collect()
}

/// With none ticked, the credential is not limited to toolsets.
pub fn read_toolsets(form: &Form) -> Option<Vec<String>> {
    Some(form.all("toolsets")).filter(|names| !names.is_empty())
}
