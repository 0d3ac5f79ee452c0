//! Calls that wait for a person's yes.

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::get;

use super::extractors::{Person, Posted};
use super::form::Form;
use super::page::Page;
use super::passkeys::confirmed;
use super::reply::{Reply, see_other, show};
use super::routes::Routes;
use crate::app::App;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::decision::Denial;
use crate::policy::time::{DAY, HOUR};
use crate::service::Service;
use crate::service::accounts::Prompt;
use crate::service::model::CredentialKind;
use crate::service::spending::{ApprovalRequest, ApprovalState, Standing, StandingApproval};

pub fn routes() -> Routes {
    Routes::default().route("/approvals", get(list)).route("/approvals/{id}", get(open).post(decide))
}

#[derive(Template)]
#[template(path = "approvals.html")]
struct ListPage {
    page: Page,
    open: Vec<ApprovalRequest>,
}

#[derive(Template)]
#[template(path = "approval.html")]
struct ApprovalPage<'a> {
    page: &'a Page,
    form: &'a Form,
    request: ApprovalRequest,
    /// Those of the credential that asks.
    standing: Vec<StandingApproval>,
    /// Whether the person may open that credential's page.
    is_theirs: bool,
    /// Whether the person could allow it, but only with one.
    needs_passkey: bool,
    prompt: Option<Prompt>,
}

impl ApprovalPage<'_> {
    /// A denial's own words are for a model.
    fn obstacle(&self) -> Option<Message> {
        let amount = |amount: &i64| self.page.config.settings.amount(amount);
        Some(match self.request.obstacle.as_ref()?.cause() {
            Denial::OverBudget { total, remaining } => {
                t!(
                    "it costs {total}, and {left} is left of the budget",
                    total = amount(total),
                    left = amount(remaining)
                )
            }
            Denial::OverMaxPrice { total, max } => {
                t!("it costs {total}, and the most for one call is {max}", total = amount(total), max = amount(max))
            }
            Denial::ApprovalRequired => t!("its price has changed, so the application has to ask again"),
            Denial::ResourcePaused => t!("the resource is paused"),
            Denial::ArgumentNotAllowed(_) => t!("its arguments are no longer allowed"),
            _ => t!("the credential may no longer call this action"),
        })
    }
}

async fn list(State(app): State<App>, Person { session, page }: Person) -> Reply {
    show(ListPage { page, open: app.service.spending.open_approvals(session.person()).await? })
}

async fn open(State(app): State<App>, person: Person, Path(id): Path<String>) -> Reply {
    approval_page(&app.service, &person, &id, &Form::default()).await
}

async fn decide(State(app): State<App>, Path(id): Path<String>, Posted(person, form): Posted<Person>) -> Reply {
    let (spending, actor) = (&app.service.spending, person.session.person());
    let standing = |is_for_all, lasts| spending.approve_standing(actor, &id, Standing { is_for_all, lasts });
    let decided = match form.text("decision") {
        "allow" => allow(&app.service, &person, &id, &form).await,
        "deny" => spending.decide_approval(actor, &id, false).await,
        "tool_hour" => standing(false, HOUR).await,
        "tool_day" => standing(false, DAY).await,
        "all_hour" => standing(true, HOUR).await,
        "all_day" => standing(true, DAY).await,
        _ => Err(Error::invalid("decision", t!("choose Allow or Deny"))),
    };
    match decided {
        Ok(request) => Ok(see_other(&format!("/approvals/{}", request.id))),
        Err(error) => approval_page(&app.service, &person, &id, &form.rejected(error)?).await,
    }
}

async fn allow(service: &Service, person: &Person, id: &str, form: &Form) -> Result<ApprovalRequest> {
    let deed = service.spending.approval(person.session.person(), id).await?.deed();
    let session = confirmed(service, &person.session, deed, form).await?;
    service.spending.decide_approval(session.person(), id, true).await
}

async fn approval_page(service: &Service, person: &Person, id: &str, form: &Form) -> Reply {
    let request = service.spending.approval(person.session.person(), id).await?;
    let is_theirs = person.page.is_admin() || person.session.user.id == request.asker.credential.user_id;
    let standing = service.spending.standing_approvals(person.session.person(), &request.asker.credential.id).await?;
    let needs_passkey = request.state == ApprovalState::Pending
        && request.may_allow
        && request.is_above(person.page.config.settings.passkey_above);
    let prompt = match needs_passkey {
        true => service.accounts.prompt_for(&person.session, &request.deed()).await?,
        false => None,
    };
    form.show(ApprovalPage { page: &person.page, form, request, standing, is_theirs, needs_passkey, prompt })
}
