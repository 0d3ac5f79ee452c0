//! Asking why a credential's call would be refused, and taking from it what it does not need.

use axum::extract::{Path, State};
use axum::routing::post;

use super::credential_page;
use crate::app::App;
use crate::console::extractors::{Person, Posted};
use crate::console::reply::{Reply, done};
use crate::console::routes::Routes;

pub fn routes() -> Routes {
    Routes::default()
        .route("/credentials/{id}/try", post(try_call))
        .route("/credentials/{id}/narrow", post(narrow))
        .route("/credentials/{id}/take-back", post(take_back))
}

/// A POST, so that the arguments are in no URL.
async fn try_call(
    State(App { service, .. }): State<App>,
    Path(id): Path<String>,
    Posted(person, form): Posted<Person>,
) -> Reply {
    match service.authorizer.explain(person.session.person(), &id, form.text("action"), form.text("arguments")).await {
        Ok(explanation) => credential_page(&service, &person, &id, form, Some(explanation)).await,
        Err(error) => credential_page(&service, &person, &id, form.rejected(error)?, None).await,
    }
}

async fn narrow(
    State(App { service, .. }): State<App>,
    Path(id): Path<String>,
    Posted(person, form): Posted<Person>,
) -> Reply {
    let (credentials, actor) = (&service.credentials, person.session.person());
    let (changed, notice) = if form.is("do", "lift") {
        let lifted = credentials.edit_limits(actor, &id, |limits| limits.actions = None).await;
        (lifted, t!("It can again call whatever its access allows."))
    } else {
        let narrowed =
            credentials.narrow(actor, &id, form.all("keep").into_iter().collect(), form.is("level", "read")).await;
        (narrowed, t!("It is narrowed, and that applies now."))
    };
    match changed {
        Ok(listed) => done(&format!("/credentials/{}", listed.credential.id), notice),
        Err(error) => credential_page(&service, &person, &id, form.rejected(error)?, None).await,
    }
}

async fn take_back(
    State(App { service, .. }): State<App>,
    Path(id): Path<String>,
    Posted(person, form): Posted<Person>,
) -> Reply {
    let credential = service.spending.take_back(person.session.person(), &id, form.text("action")).await?;
    // An approver cannot open another's credential.
    let is_theirs = person.page.is_admin() || person.session.user.id == credential.user_id;
    let back = if is_theirs { format!("/credentials/{}", credential.id) } else { "/approvals".into() };
    done(&back, t!("The standing approval has ended."))
}
