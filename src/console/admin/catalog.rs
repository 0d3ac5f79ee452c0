//! A resource's tools: narrowing the list, and changing many at once.

mod confirm;
mod edit;
mod file;
mod filter;
mod review;
mod rules;

use std::collections::BTreeSet;

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::get;

use self::edit::Bulk;
use super::fields::{self, Options};
use super::resources::{find, path};
use super::upload::Upload;
use crate::app::App;
use crate::console::extractors::Admin;
use crate::console::form::{Form, Query};
use crate::console::page::{Page, sentence};
use crate::console::reply::{Reply, done};
use crate::console::routes::Routes;
use crate::console::words::link;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::blocklist::Blocked;
use crate::policy::catalog::{Action, Catalog, Hint, UnknownActions};
use crate::policy::catalog_file::{self, toolset_name};
use crate::policy::limits::PriceUnit;
use crate::policy::request::takes_body;
use crate::policy::scope::Level;
use crate::policy::suggestion;
use crate::policy::text::excerpt;
use crate::service::model::Resource;

const ROWS: usize = 200;
const EDITED: [&str; 6] = ["level", "toolset", "rate", "price", "approval", "disabled"];
const FILTERS: [&str; 3] = ["q", "show", "in"];

pub fn routes() -> Routes {
    Routes::default()
        .route("/admin/resources/{name}/tools", get(list).post(change))
        .merge(file::routes())
        .merge(review::routes())
        .merge(rules::routes())
}

/// How many of a catalog's actions are of each sort.
pub struct Tally {
    pub all: usize,
    pub awaiting: usize,
    pub read: usize,
    pub create: usize,
    pub disabled: usize,
    pub blocked: usize,
}

#[derive(Template)]
#[template(path = "admin/resource_tools.html")]
struct ToolsPage<'a> {
    page: &'a Page,
    form: &'a Form,
    resource: &'a Resource,
    tally: Tally,
    rows: Vec<(&'a String, &'a Action)>,
    /// The actions that the filter finds and that can be changed, on every page.
    changeable: Vec<String>,
    first: Option<String>,
    next: Option<String>,
}

impl Tally {
    pub fn of(catalog: &Catalog) -> Self {
        let count = |sort| catalog.actions.values().filter(|action| is_of(sort, action)).count();
        Self {
            all: catalog.actions.len(),
            awaiting: count("review"),
            read: count("read"),
            create: count("create"),
            disabled: count("disabled"),
            blocked: count("blocked"),
        }
    }
}

fn is_of(sort: &str, action: &Action) -> bool {
    match sort {
        "" => true,
        "blocked" => action.blocked.is_some(),
        _ if action.blocked.is_some() => false,
        "review" => action.awaits_review,
        "disabled" => action.disabled,
        level => level == action.level.as_str(),
    }
}

fn matching<'a>(catalog: &'a Catalog, form: &Form) -> impl Iterator<Item = (&'a String, &'a Action)> + use<'a> {
    let [words, sort, toolset] = FILTERS.map(|name| form.text(name).to_lowercase());
    catalog.actions.iter().filter(move |(name, action)| {
        (filter::finds(&words, name) || action.route.as_ref().is_some_and(|it| filter::finds(&words, it.template())))
            && is_of(&sort, action)
            && (toolset.is_empty() || action.toolset.as_ref() == Some(&toolset))
    })
}

fn changeable(catalog: &Catalog, form: &Form) -> Vec<String> {
    matching(catalog, form).filter(|(_, action)| action.blocked.is_none()).map(|(name, _)| name.clone()).collect()
}

/// Sent back with "all that match", so that a tool which has come in since is not approved unseen.
fn digest(names: &[String]) -> String {
    hex::encode(Fingerprint::of(names.join("\n")).0)
}

pub fn tools_link(resource: &Resource, form: &Form, after: &str) -> String {
    link(&path(resource, "/tools"), FILTERS.map(|name| (name, form.text(name))).into_iter().chain([("after", after)]))
}

impl ToolsPage<'_> {
    fn digest(&self) -> String {
        digest(&self.changeable)
    }

    fn toolsets(&self, blank: &'static str) -> Options {
        let names = self.resource.catalog.toolsets().into_iter().map(|name| (name.into(), name.into()));
        [(String::new(), Message::new(blank))].into_iter().chain(names).collect()
    }

    /// The value, the label and the count of each sort that has any actions.
    fn sorts(&self) -> Vec<(&'static str, &'static str, usize)> {
        let Tally { all, awaiting, read, create, disabled, blocked } = self.tally;
        let sorts = [
            ("", translatable!("All"), all),
            ("review", translatable!("Await review"), awaiting),
            ("read", translatable!("Read"), read),
            ("create", translatable!("Create"), create),
            ("disabled", translatable!("Disabled"), disabled),
            ("blocked", translatable!("Blocked"), blocked),
        ];
        sorts.into_iter().filter(|(sort, _, count)| *count > 0 || self.form.is("show", sort)).collect()
    }

    fn blocklist(&self) -> Options {
        let entries = Blocked::ALL.map(|entry| (entry.id().into(), t!("They {deed}", deed = entry.deed())));
        [(String::new(), t!("Choose what they do"))].into_iter().chain(entries).collect()
    }
}

async fn list(State(app): State<App>, admin: Admin, Path(name): Path<String>, Query(form): Query) -> Reply {
    tools_page(&admin, &*find(&app, &name).await?, form)
}

fn tools_page(admin: &Admin, resource: &Resource, form: Form) -> Reply {
    let catalog = &resource.catalog;
    let form = form
        .showing("unknown_actions", if catalog.unknown_actions == UnknownActions::Deny { "deny" } else { "create" })
        .showing("follow_upstream", if catalog.follow_upstream { "yes" } else { "no" });
    let after = form.text("after");
    let mut rows: Vec<_> = matching(catalog, &form).filter(|(name, _)| name.as_str() > after).take(ROWS + 1).collect();
    let has_more = rows.len() > ROWS;
    rows.truncate(ROWS);
    form.show(ToolsPage {
        page: &admin.page,
        form: &form,
        resource,
        tally: Tally::of(catalog),
        changeable: changeable(catalog, &form),
        first: form.optional("after").map(|_| tools_link(resource, &form, "")),
        next: rows.last().filter(|_| has_more).map(|(last, _)| tools_link(resource, &form, last)),
        rows,
    })
}

async fn change(State(app): State<App>, Path(name): Path<String>, Upload { admin, form, .. }: Upload) -> Reply {
    let resource = find(&app, &name).await?;
    let (service, actor, answer) = (&app.service, admin.session.person(), confirm::answer(&form));
    let mut notice = None;
    let unit = admin.page.config.settings.price_unit.as_ref();
    let changed = if form.is("do", "rename") {
        service.resources.rename_toolset(actor, &resource.id, answer, form.text("from"), form.text("to")).await
    } else {
        service
            .resources
            .edit_catalog(actor, &resource.id, answer, |catalog| {
                apply(catalog, &form, unit).map(|said| notice = Some(said))
            })
            .await
    };
    match changed {
        Ok(change) if !change.is_saved => confirm::ask(&admin.page, &resource, &change, &form),
        Ok(change) if change.renamed.is_empty() => {
            done(&tools_link(&resource, &form, form.text("after")), notice.unwrap_or_default())
        }
        // The list may be filtered by the old name.
        Ok(change) => {
            let renamed = sentence(&admin.page.locale.say(&Message::join(change.renamed, "; ")));
            let said = [renamed.into(), t!("A client whose URL has ?toolsets= needs the new name there.")];
            done(&path(&resource, "/tools"), Message::join(notice.into_iter().chain(said), " "))
        }
        Err(error) => tools_page(&admin, &*find(&app, &name).await?, form.rejected(error)?),
    }
}

/// Does what the form's button says, and says what it did.
fn apply(catalog: &mut Catalog, form: &Form, unit: Option<&PriceUnit>) -> Result<Message> {
    match form.text("do") {
        "add" => {
            let names = fields::lines(form, "names").flat_map(|line| line.split(',')).map(str::trim);
            let level = fields::word(form, "new_level")?.unwrap_or(Level::Create);
            let names: BTreeSet<_> = names.filter(|name| !name.is_empty()).collect();
            let added = edit::add(catalog, &names, level)?;
            let kept = names.len() - added;
            let kept = (kept > 0).then(|| {
                plural!(
                    kept,
                    "Left unchanged, as already listed: {n} tool.",
                    "Left unchanged, as already listed: {n} tools."
                )
            });
            Ok(Message::join([plural!(added, "Added {n} tool.", "Added {n} tools.")].into_iter().chain(kept), " "))
        }
        "unknown" if !form.is_edited("unknown_actions") => Ok(t!("Nothing was changed.")),
        "unknown" => {
            let allowed = form.is("unknown_actions", "create");
            catalog.unknown_actions = if allowed { UnknownActions::Create } else { UnknownActions::Deny };
            Ok(if allowed {
                t!("Tools that are not listed need create.")
            } else {
                t!("Tools that are not listed are refused.")
            })
        }
        "follow" if !form.is_edited("follow_upstream") => Ok(t!("Nothing was changed.")),
        "follow" => {
            catalog.follow_upstream = form.is("follow_upstream", "yes");
            Ok(if catalog.follow_upstream {
                t!("New and changed tools need no review.")
            } else {
                t!("New and changed tools await review.")
            })
        }
        "member" => {
            let members = if form.is("kind", "prompt") { &mut catalog.prompts } else { &mut catalog.resources };
            edit::limit_member(members, form.text("member"), fields::access(form, "needs")?);
            catalog_file::validate(catalog).map_err(at("member"))?;
            Ok(t!("Saved. It applies now."))
        }
        "remove" => {
            let names = selection(catalog, form)?;
            edit::remove(catalog, &names)?;
            refuse_unused(form, EDITED.into_iter().chain(["blocked"]), t!("Remove from the list"))?;
            Ok(plural!(names.len(), "Removed {n} tool.", "Removed {n} tools."))
        }
        "block" => {
            refuse_unused(form, EDITED, t!("Block"))?;
            let entry = Blocked::ALL.into_iter().find(|entry| form.is("blocked", entry.id()));
            let entry = entry.ok_or_else(|| Error::invalid("blocked", t!("choose what these tools do")))?;
            if form.is("apply_to", "matching") {
                return Err(Error::invalid("blocked", t!("blocking cannot be undone here, so tick each tool")));
            }
            let names = selection(catalog, form)?;
            edit::block(catalog, &names, entry)?;
            Ok(plural!(names.len(), "Blocked {n} tool.", "Blocked {n} tools."))
        }
        _ => {
            refuse_unused(form, ["blocked"], t!("Save as reviewed"))?;
            let (names, bulk) = (selection(catalog, form)?, bulk(form, unit)?);
            let sweeps_to_read = form.is("apply_to", "matching") && bulk.level == Some(Level::Read);
            let (writers, names): (Vec<_>, Vec<_>) =
                names.into_iter().partition(|name| sweeps_to_read && seems_to_write(catalog, name));
            bulk.apply(catalog, &names)?;
            let left = (!writers.is_empty()).then(|| {
                let listed = excerpt(&writers.join(", "), 400);
                t!(
                    "Left unchanged, as their names suggest that they write: {listed}. Tick any that only reads.",
                    listed
                )
            });
            let saved = plural!(names.len(), "Saved {n} tool as reviewed.", "Saved {n} tools as reviewed.");
            Ok(Message::join([saved].into_iter().chain(left), " "))
        }
    }
}

/// The filter `list` also finds `delete_list`.
fn seems_to_write(catalog: &Catalog, name: &str) -> bool {
    let is_known_to_read = |action: &Action| action.level == Level::Read || action.hint == Some(Hint::ReadOnly);
    let by_method =
        catalog.actions.get(name).and_then(|it| it.route.as_ref()).is_some_and(|it| takes_body(it.method()));
    (by_method || suggestion::writes(name)) && !catalog.actions.get(name).is_some_and(is_known_to_read)
}

/// Three buttons share one form, and a choice that the pressed one has no use for must not be lost without a word.
fn refuse_unused(form: &Form, fields: impl IntoIterator<Item = &'static str>, button: Message) -> Result<()> {
    fields.into_iter().find(|field| form.optional(field).is_some()).map_or(Ok(()), |field| {
        let own = if field == "blocked" { t!("Block") } else { t!("Save as reviewed") };
        let message =
            t!("nothing was changed: “{button}” does not use this choice. Press “{own}”, or clear it", button, own);
        Err(Error::invalid(field, message))
    })
}

fn selection(catalog: &Catalog, form: &Form) -> Result<Vec<String>> {
    let all = form.is("apply_to", "matching");
    let names = if all { changeable(catalog, form) } else { form.all("tool") };
    if all && !form.is("seen", &digest(&names)) {
        return Err(Error::invalid(
            "tool",
            t!("the list has changed since you opened it; look it over, then apply again"),
        ));
    }
    if names.is_empty() {
        return Err(Error::invalid("tool", t!("tick at least one tool")));
    }
    Ok(names)
}

/// An empty field changes nothing, and `none` clears.
fn bulk(form: &Form, unit: Option<&PriceUnit>) -> Result<Bulk> {
    let given = |name| form.optional(name).is_some();
    let switch = |name| given(name).then(|| !form.is(name, "no"));
    let toolset = form.optional("toolset").filter(|_| !form.is("toolset", "none"));
    let toolset = toolset.map(toolset_name).transpose().map_err(at("toolset"))?;
    let (rate, price) = (fields::rate(form)?, fields::price(form, unit)?);
    Ok(Bulk {
        level: fields::word(form, "level")?,
        toolset: given("toolset").then_some(toolset),
        rate: given("rate").then_some(rate),
        price: given("price").then_some(price),
        approval: switch("approval"),
        disabled: switch("disabled"),
    })
}

fn limits_of(page: &Page, action: &Action) -> Message {
    let limits = [
        action.rate.map(|rate| t!("{rate} a minute", rate = page.number(rate))),
        action.price.map(|price| t!("costs {price}", price = page.config.settings.amount(price))),
        action.approval.then(|| t!("needs approval")),
        action.rules_out_standing_approval.then(|| t!("no standing approval")),
        action.scope.as_ref().map(|scope| t!("scope {scope}", scope)),
        action.hint.filter(|_| action.awaits_review).and_then(|hint| match hint {
            Hint::ReadOnly if action.level == Level::Create => Some(t!("read-only, says the server")),
            Hint::Destructive => Some(t!("destructive, says the server")),
            Hint::ReadOnly | Hint::Writes => None,
        }),
    ];
    Message::join(limits.into_iter().flatten(), ", ")
}
