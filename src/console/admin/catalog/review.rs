//! The screen on which an admin accepts new and changed tools, with a suggestion for each.

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::get;

use super::confirm;
use crate::app::App;
use crate::console::admin::resources::{find, path};
use crate::console::admin::upload::Upload;
use crate::console::extractors::Admin;
use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::reply::{Reply, done};
use crate::console::routes::Routes;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::catalog::{Action, Suggested};
use crate::policy::catalog_file::toolset_name;
use crate::policy::definition::Mark;
use crate::policy::scope::Level;
use crate::service::model::Resource;
use crate::service::resources::{ReviewItem, ReviewState};

const ROWS: usize = 500;
/// Value, level, need for approval and label.
const CLASSES: [(&str, Level, bool); 4] = [
    ("read", Level::Read, false),
    ("read_approved", Level::Read, true),
    ("create", Level::Create, false),
    ("create_approved", Level::Create, true),
];

pub fn routes() -> Routes {
    Routes::default().route("/admin/resources/{name}/review", get(open).post(accept))
}

#[derive(Template)]
#[template(path = "admin/resource_review.html")]
struct ReviewPage<'a> {
    page: &'a Page,
    form: &'a Form,
    resource: &'a Resource,
    items: &'a [ReviewItem],
    unshown: usize,
}

impl ReviewPage<'_> {
    fn field(&self, name: &str, item: &ReviewItem) -> &str {
        self.form.text(&field(name, item))
    }

    fn entry(&self, item: &ReviewItem) -> Option<&Action> {
        self.resource.catalog.actions.get(item.name())
    }
}

fn field(name: &str, item: &ReviewItem) -> String {
    format!("{name}-{}", item.id)
}

async fn open(State(app): State<App>, admin: Admin, Path(name): Path<String>) -> Reply {
    review_page(&app, &admin, &*find(&app, &name).await?, Form::default()).await
}

async fn review_page(app: &App, admin: &Admin, resource: &Resource, sent: Form) -> Reply {
    let mut items = app.service.resources.review(admin.session.person(), resource).await?;
    items.sort_by_key(|item| (item.is_private, !needs_own_tick(item)));
    let unshown = items.split_off(ROWS.min(items.len())).len();
    let mut start = Form::default();
    for item in &items {
        if !sent.is_rejected() && !needs_own_tick(item) {
            start = start.with("item", &item.id);
        }
        if let Some(suggested @ Suggested { level, approval, toolset, .. }) = &item.suggested {
            let class = CLASSES.iter().find(|class| (class.1, class.2) == (*level, *approval) && is_plain(suggested));
            start = start.with(&field("class", item), class.map_or("suggested", |class| class.0));
            start = start.with(&field("toolset", item), toolset.as_deref().unwrap_or_default());
        }
    }
    let form = sent.over(start);
    form.show(ReviewPage { page: &admin.page, form: &form, resource, items: &items, unshown })
}

/// Whether one of the classes says it all.
fn is_plain(suggested: &Suggested) -> bool {
    suggested.blocked.is_none() && suggested.read_without.is_empty()
}

/// One press must not pass a text that nobody has read to a model, or block a tool for good.
fn needs_own_tick(item: &ReviewItem) -> bool {
    item.awaits_reading() || item.suggested.as_ref().is_some_and(|it| it.blocked.is_some())
}

async fn accept(State(app): State<App>, Path(name): Path<String>, Upload { admin, form, .. }: Upload) -> Reply {
    let (resource, resources, actor) = (find(&app, &name).await?, &app.service.resources, admin.session.person());
    let accepted = async {
        let chosen = choices(&form, &resources.review(actor, &resource).await?)?;
        Ok((resources.accept(actor, &resource.id, confirm::answer(&form), &chosen).await?, chosen.len()))
    };
    match accepted.await {
        Ok((change, _)) if !change.is_saved => confirm::ask(&admin.page, &resource, &change, &form),
        Ok((_, count)) => {
            done(&path(&resource, "/review"), plural!(count, "Accepted {n} tool.", "Accepted {n} tools."))
        }
        Err(error) => review_page(&app, &admin, &resource, form.rejected(error)?).await,
    }
}

/// By the id of each ticked item. An id that is no longer there stays in, so that nothing is accepted.
fn choices(form: &Form, items: &[ReviewItem]) -> Result<BTreeMap<String, Option<Suggested>>> {
    let mut chosen: BTreeMap<_, _> = form.all("item").into_iter().map(|id| (id, None)).collect();
    if !(1..=ROWS).contains(&chosen.len()) {
        return Err(Error::invalid("item", t!("tick 1 to {rows} tools", rows = ROWS)));
    }
    for item in items.iter().filter(|item| item.state != ReviewState::Removed) {
        let (Some(choice), Some(suggested)) = (chosen.get_mut(&item.id), &item.suggested) else {
            continue;
        };
        let toolset = form.optional(&field("toolset", item)).map(toolset_name).transpose();
        let toolset = toolset.map_err(|fault| Message::join([item.name().into(), fault], ": ")).map_err(at("item"))?;
        let class = form.text(&field("class", item));
        *choice = Some(match CLASSES.into_iter().find(|known| known.0 == class) {
            Some((_, level, approval)) => Suggested {
                level,
                read_without: Vec::new(),
                approval,
                toolset,
                blocked: None,
                reason: Message::default(),
            },
            None if class == "suggested" => Suggested { toolset, ..suggested.clone() },
            None => return Err(Error::invalid("item", t!("choose what {name} needs", name = item.name()))),
        });
    }
    Ok(chosen)
}
