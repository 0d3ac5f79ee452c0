//! One tool's rules on arguments, its cases, and whether it may have a standing approval.

mod rows;

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::get;

use self::rows::TESTS;
use super::{confirm, edit};
use crate::app::App;
use crate::console::admin::fields::Options;
use crate::console::admin::resources::{find, path};
use crate::console::admin::upload::Upload;
use crate::console::extractors::Admin;
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::reply::{Reply, done};
use crate::console::routes::Routes;
use crate::console::words::link;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::arguments::MAX_RULES;
use crate::policy::blocklist::Blocked;
use crate::policy::catalog::{Action, Case, Catalog};
use crate::policy::limits::{PriceUnit, parse_amount};
use crate::policy::text::excerpt;
use crate::service::model::Resource;

const ARGUMENTS: &str = "arguments";
const EFFECTS: [&str; 4] = ["level", "approval", "price", "state"];

pub fn routes() -> Routes {
    Routes::default().route("/admin/resources/{name}/rules", get(open).post(save))
}

pub fn path_of(resource: &Resource, tool: &str) -> String {
    link(&path(resource, "/rules"), [("tool", tool)])
}

#[derive(Template)]
#[template(path = "admin/resource_rules.html")]
struct RulesPage<'a> {
    page: &'a Page,
    form: &'a Form,
    resource: &'a Resource,
    tool: &'a str,
    action: &'a Action,
}

impl RulesPage<'_> {
    /// The prefix of the fields of each case, and of an empty one after them.
    fn cases(&self) -> Vec<String> {
        let last = sent_cases(self.form).filter(|(_, prefix)| is_filled(self.form, prefix)).last();
        (1..=last.map_or(0, |(number, _)| number) + 1).map(case_prefix).collect()
    }

    fn states(&self) -> Options {
        let blocked =
            Blocked::ALL.map(|entry| (entry.id().into(), t!("Blocked for good: would {deed}", deed = entry.deed())));
        [(String::new(), t!("As the tool")), ("disabled".into(), t!("Disabled"))].into_iter().chain(blocked).collect()
    }
}

fn case_prefix(number: usize) -> String {
    format!("case{number}")
}

fn sent_cases(form: &Form) -> impl Iterator<Item = (usize, String)> {
    let is_sent =
        |(_, prefix): &(usize, String)| form.fields().any(|(name, _)| name.strip_suffix("_state") == Some(prefix));
    (1..=MAX_RULES + 1).map(|number| (number, case_prefix(number))).take_while(is_sent)
}

fn is_filled(form: &Form, prefix: &str) -> bool {
    !rows::filled(form, prefix).is_empty()
        || EFFECTS.iter().any(|it| form.optional(&format!("{prefix}_{it}")).is_some())
}

/// Of what the form edits, so that a page that has been open for a while does not undo another's change.
fn digest(action: &Action) -> String {
    let Action { arguments, cases, rules_out_standing_approval, .. } = action;
    hex::encode(Fingerprint::of(serde_json::json!([arguments, cases, rules_out_standing_approval]).to_string()).0)
}

fn form_of(tool: &str, action: &Action) -> Form {
    let standing = if action.rules_out_standing_approval { "no" } else { "yes" };
    let form = Form::default().with("tool", tool).with("seen", digest(action)).with("standing_approval", standing);
    let mut form = rows::put(form, ARGUMENTS, &action.arguments);
    for (prefix, case) in (1..).map(case_prefix).zip(&action.cases) {
        let effects = [
            case.level.map(|level| level.to_string()),
            case.approval.map(|needed| needed.to_string()),
            case.price.map(|price| price.to_string()),
            case.blocked.map(|entry| entry.id()).or(case.disabled.then_some("disabled")).map(str::to_owned),
        ];
        form = rows::put(form, &prefix, &case.when);
        for (name, value) in EFFECTS.into_iter().zip(effects) {
            form = form.with(&format!("{prefix}_{name}"), value.unwrap_or_default());
        }
    }
    form
}

fn rules_page(admin: &Admin, resource: &Resource, tool: &str, sent: Option<Form>) -> Reply {
    let listed = resource.catalog.actions.get(tool).filter(|action| action.blocked.is_none());
    let action =
        listed.ok_or_else(|| Error::NotFound(t!("{tool} is not listed, or is blocked", tool = excerpt(tool, 100))))?;
    let form = sent.unwrap_or_else(|| form_of(tool, action));
    form.show(RulesPage { page: &admin.page, form: &form, resource, tool, action })
}

async fn open(State(app): State<App>, admin: Admin, Path(name): Path<String>, Query(query): Query) -> Reply {
    rules_page(&admin, &*find(&app, &name).await?, query.text("tool"), None)
}

async fn save(State(app): State<App>, Path(name): Path<String>, Upload { admin, form, .. }: Upload) -> Reply {
    let (resource, tool) = (find(&app, &name).await?, form.text("tool").to_owned());
    let edit = |catalog: &mut Catalog| apply(&form, admin.page.config.settings.price_unit.as_ref(), &tool, catalog);
    match app.service.resources.edit_catalog(admin.session.person(), &resource.id, confirm::answer(&form), edit).await {
        Ok(_) => done(&path_of(&resource, &tool), t!("The rules are saved, and apply now.")),
        Err(error) => rules_page(&admin, &resource, &tool, Some(form.rejected(error)?)),
    }
}

fn apply(form: &Form, unit: Option<&PriceUnit>, tool: &str, catalog: &mut Catalog) -> Result<()> {
    let action = edit::unblocked(catalog, tool)?;
    if !form.is("seen", &digest(action)) {
        let message =
            t!("nothing was saved, because these rules have been changed since you opened the page; open it again");
        return Err(Error::Conflict(message));
    }
    let cases = sent_cases(form).filter(|(_, prefix)| is_filled(form, prefix));
    let cases = cases.map(|(number, prefix)| {
        read_case(form, &prefix, unit).map_err(|fault| t!("case {number}: {fault}", number, fault))
    });
    let edited = Action {
        arguments: rows::read(form, ARGUMENTS).map_err(at("rules"))?,
        cases: cases.collect::<Result<_, _>>().map_err(at("rules"))?,
        rules_out_standing_approval: form.is("standing_approval", "no"),
        ..action.clone()
    };
    edit::keep_blocked_cases(tool, action, Some(&edited))?;
    *action = edited;
    Ok(())
}

fn read_case(form: &Form, prefix: &str, unit: Option<&PriceUnit>) -> Result<Case, Message> {
    let [level, approval, price, state] = EFFECTS.map(|name| form.optional(&format!("{prefix}_{name}")));
    let blocked = Blocked::ALL.into_iter().find(|entry| state == Some(entry.id()));
    Ok(Case {
        when: rows::read(form, prefix)?,
        level: level.map(str::parse).transpose()?,
        approval: approval.map(|needed| needed != "false"),
        price: price
            .map(|text| parse_amount(text, unit))
            .transpose()
            .map_err(|_| t!("write the price as a whole number"))?,
        disabled: state.is_some() && blocked.is_none(),
        blocked,
    })
}
