//! Managing valetkey itself. Each operation is defined once, here: its command, route and tool only translate.
//!
//! An operation is handed an [`Actor`] and never an [`InPerson`], so none can mint, widen or approve.

pub mod assistant;
pub mod audit;
pub mod calls;
pub mod credentials;
pub mod page;
pub mod resources;
pub mod schema;
pub mod users;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use self::page::MAX_ANSWER_BYTES;
use super::audit::{Audit, without_secrets};
use super::authorize::Authorizer;
use super::cache::Cache;
use super::caller::{Call, Caller};
use super::calls::{CallRecord, Calls};
use super::credentials::Credentials;
use super::model::{Actor, CallFilter, Cause, Ending, FAILED, InPerson, OK, TOOL_ERROR};
use super::node::Node;
use super::reports::Reports;
use super::resources::Resources;
use super::spending::Spending;
use super::users::Users;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::policy::catalog::{Action, Catalog, UnknownActions};
use crate::policy::decision::Denial;
use crate::policy::scope::Level;
use crate::policy::text;

pub static OPERATIONS: [Definition; 10] = [
    Definition::of::<credentials::ListCredentials>(),
    Definition::of::<credentials::ShowCredential>(),
    Definition::of::<credentials::RevokeCredential>(),
    Definition::of::<resources::ListResources>(),
    Definition::of::<resources::ShowResource>(),
    Definition::of::<audit::ListAuditEvents>(),
    Definition::of::<audit::ShowAuditEvent>(),
    Definition::of::<calls::ListCalls>(),
    Definition::of::<calls::SummarizeCalls>(),
    Definition::of::<users::DisableUser>(),
];

/// Implemented by an operation's input, whose fields are its flags, parameters and arguments. They are all text.
pub trait Operation: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    const ABOUT: About;
    type Output: Serialize + DeserializeOwned + JsonSchema;

    fn run(self, management: &Management, actor: &Actor) -> impl Future<Output = Result<Self::Output>> + Send;
}

pub struct About {
    /// Of the action, the tool and the OpenAPI operation.
    pub name: &'static str,
    pub title: &'static str,
    pub description: &'static str,
    /// A `read` operation is a GET with a query, and a `create` one a POST with a body.
    pub level: Level,
    pub toolset: &'static str,
    /// A segment in braces is the input's field of that name.
    pub path: &'static str,
    pub admins_only: bool,
}

pub type Arguments = Map<String, Value>;

/// An operation with JSON in place of its types, for the entry points, which treat all alike.
pub struct Definition {
    pub about: About,
    pub input_schema: fn() -> Value,
    pub output_schema: fn() -> Value,
    run: for<'a> fn(&'a Management, &'a Actor, Arguments) -> BoxFuture<'a, Result<Value>>,
}

impl Definition {
    const fn of<O: Operation>() -> Self {
        Self {
            about: O::ABOUT,
            input_schema: schema::of_input::<O>,
            output_schema: schema::of_output::<O::Output>,
            run: |management, actor, arguments| Box::pin(run::<O>(management, actor, arguments)),
        }
    }

    /// Whether a call could succeed.
    pub fn is_offered_to(&self, caller: &Caller) -> bool {
        caller.may_call(self.about.name) && (!self.about.admins_only || caller.actor().is_admin())
    }
}

impl About {
    pub fn only_reads(&self) -> bool {
        self.level == Level::Read
    }

    /// The input's field that is part of the path.
    pub fn path_field(&self) -> Option<&'static str> {
        self.path.split('/').find_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
    }
}

pub struct Management {
    clock: Clock,
    cache: Arc<Cache>,
    audit: Arc<Audit>,
    calls: Arc<Calls>,
    users: Arc<Users>,
    resources: Arc<Resources>,
    credentials: Arc<Credentials>,
    spending: Arc<Spending>,
    authorizer: Arc<Authorizer>,
    reports: Arc<Reports>,
}

impl Management {
    #[expect(clippy::too_many_arguments, reason = "its operations span all of these subjects")]
    pub(super) fn new(
        node: &Node,
        audit: &Arc<Audit>,
        calls: &Arc<Calls>,
        users: &Arc<Users>,
        resources: &Arc<Resources>,
        credentials: &Arc<Credentials>,
        spending: &Arc<Spending>,
        authorizer: &Arc<Authorizer>,
        reports: &Arc<Reports>,
    ) -> Arc<Self> {
        Arc::new(Self {
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            audit: Arc::clone(audit),
            calls: Arc::clone(calls),
            users: Arc::clone(users),
            resources: Arc::clone(resources),
            credentials: Arc::clone(credentials),
            spending: Arc::clone(spending),
            authorizer: Arc::clone(authorizer),
            reports: Arc::clone(reports),
        })
    }

    /// Puts the call through the same decision as any other, then carries it out as the credential's owner.
    pub async fn call(&self, caller: &Caller, name: &str, arguments: Arguments) -> Result<Result<Value, Denial>> {
        let carry_out = async |actor: Actor| {
            let operation = OPERATIONS.iter().find(|operation| operation.about.name == name);
            let operation = operation.ok_or_else(|| Error::NotFound("there is no such operation".into()))?;
            let answer = (operation.run)(self, &actor, arguments).await?;
            if page::size_of(&answer) > MAX_ANSWER_BYTES {
                return Err(Error::Forbidden(
                    format!(
                        "this record is larger than the {} KiB that an answer may have; look at it in the console",
                        MAX_ANSWER_BYTES / 1024
                    )
                    .into(),
                ));
            }
            Ok(answer)
        };
        self.as_action(caller, name, carry_out).await
    }

    /// Decides an export of calls as a call of `list_calls`. Returns what [`Self::exported_calls`] needs.
    pub async fn begin_export(&self, caller: &Caller, arguments: Arguments) -> Result<Result<CallFilter, Denial>> {
        let filter = async |actor: Actor| self.reports.call_filter(&actor, &input_of(arguments)?).await;
        self.as_action(caller, calls::ListCalls::ABOUT.name, filter).await
    }

    /// One page of an export. The caller is admitted again for each, so a revocation ends a download.
    pub async fn exported_calls(
        &self,
        caller: &Caller,
        filter: &CallFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<CallRecord>> {
        let again = self.authorizer.readmit(&self.cache.view().await?, caller).await?;
        let again = again.and_then(|again| again.offers(calls::ListCalls::ABOUT.name).map(|()| again));
        let again = again.map_err(|denial| Error::Forbidden(denial.to_string().into()))?;
        self.reports.calls(&again.actor().through(&again.credential().id), filter, after, limit).await
    }

    /// Does `work` if the decision allows the action, and records how it has ended.
    async fn as_action<T>(
        &self,
        caller: &Caller,
        name: &str,
        work: impl AsyncFnOnce(Actor) -> Result<T>,
    ) -> Result<Result<T, Denial>> {
        if !caller.resource.is_built_in() {
            return Ok(Err(Denial::WrongAudience));
        }
        if let Err(denied) = self.authorizer.authorize(caller, Call::named(name)).await? {
            return Ok(Err(denied.denial));
        }
        let done = work(caller.actor().through(&caller.credential().id)).await;
        let ending = match &done {
            Ok(_) => Ending::of(OK),
            Err(Error::Unavailable(_)) => Ending::because(FAILED, Cause::Unavailable),
            Err(_) => Ending::of(TOOL_ERROR),
        };
        self.calls.finish(caller, ending);
        done.map(Ok)
    }

    /// For the operator, who needs no credential.
    pub async fn call_in_person<O: Operation>(&self, operator: &InPerson, arguments: Arguments) -> Result<Value> {
        run::<O>(self, operator, arguments).await
    }
}

/// The catalog of the built-in resource.
pub(super) fn catalog() -> Catalog {
    let action = |Definition { about, .. }: &Definition| {
        (about.name.to_owned(), Action { toolset: Some(about.toolset.to_owned()), ..Action::at(about.level) })
    };
    Catalog {
        unknown_actions: UnknownActions::Deny,
        actions: OPERATIONS.iter().map(action).collect(),
        ..Catalog::unlisted()
    }
}

async fn run<O: Operation>(management: &Management, actor: &Actor, arguments: Arguments) -> Result<Value> {
    if O::ABOUT.admins_only {
        actor.require_admin()?;
    }
    let output = input_of::<O>(arguments)?.run(management, actor).await?;
    serde_json::to_value(output).map_err(|error| Error::Unavailable(error.into()))
}

pub fn input_of<T: DeserializeOwned>(arguments: Arguments) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|fault| {
        let fault = text::excerpt(&without_secrets(&fault.to_string()), 300);
        Error::invalid("", format!("the arguments are not valid: {fault}"))
    })
}

/// The ids behind the names that a list is filtered by. To a member, other users do not exist.
async fn user_and_resource_ids(
    management: &Management,
    actor: &Actor,
    user: Option<&str>,
    resource: Option<&str>,
) -> Result<(Option<String>, Option<String>)> {
    let user_id = match user {
        Some(user) => Some(management.users.get(actor, credentials::public_id(user)?).await?.id),
        None => None,
    };
    let resource_id = match resource {
        Some(resource) => Some(management.resources.visible(actor, resource).await?.id.clone()),
        None => None,
    };
    Ok((user_id, resource_id))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::catalog_file;

    #[test]
    fn the_catalog_is_valid_and_the_blocklist_catches_none_of_it() {
        let catalog = catalog();
        assert_eq!(catalog_file::validate(&catalog), Ok(()));
        assert_eq!(catalog.actions.len(), OPERATIONS.len());
        for name in catalog.actions.keys() {
            assert_eq!(catalog.blocked(name), None, "{name}");
        }
    }
}
