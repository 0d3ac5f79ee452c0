//! Managing valetkey itself. Each operation is defined once, here: its command, route and tool only translate.
//!
//! An operation is handed an [`Actor`] and never an [`InPerson`], so none can mint, widen or approve.

pub mod audit;
pub mod credentials;
pub mod page;
pub mod resources;
pub mod schema;
pub mod users;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use self::page::MAX_ANSWER_BYTES;
use super::actor::{Actor, InPerson};
use super::check::{Call, Caller, Verdict};
use super::{Error, Result, Service};
use crate::policy::catalog::{Action, Catalog, UnknownActions};
use crate::policy::decision::Denial;
use crate::policy::scope::Level;
use crate::policy::text;

pub static OPERATIONS: [Definition; 8] = [
    Definition::of::<credentials::ListCredentials>(),
    Definition::of::<credentials::ShowCredential>(),
    Definition::of::<credentials::RevokeCredential>(),
    Definition::of::<resources::ListResources>(),
    Definition::of::<resources::ShowResource>(),
    Definition::of::<audit::ListAuditEvents>(),
    Definition::of::<audit::ShowAuditEvent>(),
    Definition::of::<users::DisableUser>(),
];

/// Implemented by an operation's input, whose fields are its flags, parameters and arguments. They are all text.
pub trait Operation: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    const ABOUT: About;
    type Output: Serialize + DeserializeOwned + JsonSchema;

    fn run(self, service: &Service, actor: &Actor) -> impl Future<Output = Result<Self::Output>> + Send;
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

/// An operation with JSON in place of its types, for the doors, which treat all alike.
pub struct Definition {
    pub about: About,
    pub input_schema: fn() -> Value,
    pub output_schema: fn() -> Value,
    run: for<'a> fn(&'a Service, &'a Actor, Arguments) -> BoxFuture<'a, Result<Value>>,
}

impl Definition {
    const fn of<O: Operation>() -> Self {
        Self {
            about: O::ABOUT,
            input_schema: schema::of_input::<O>,
            output_schema: schema::of_output::<O::Output>,
            run: |service, actor, arguments| Box::pin(run::<O>(service, actor, arguments)),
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

impl Service {
    /// Puts the call through the same decision as any other, then carries it out as the credential's owner.
    pub async fn manage(&self, caller: &Caller, name: &str, arguments: Arguments) -> Result<Result<Value, Denial>> {
        if !caller.resource.is_built_in() {
            return Ok(Err(Denial::WrongAudience));
        }
        let Verdict { denial, .. } = self.authorize(caller, Call { action: name, ..Call::default() }).await?;
        if let Some(denial) = denial {
            return Ok(Err(denial));
        }
        let Some(operation) = OPERATIONS.iter().find(|operation| operation.about.name == name) else {
            return Ok(Err(Denial::UnknownAction));
        };
        let answer = (operation.run)(self, &caller.actor().through(&caller.credential().id), arguments).await?;
        if page::size_of(&answer) > MAX_ANSWER_BYTES {
            return Err(Error::Forbidden(format!(
                "this record is larger than the {} KiB that an answer may have; look at it in the console",
                MAX_ANSWER_BYTES / 1024
            )));
        }
        Ok(Ok(answer))
    }

    /// For the operator, who needs no credential.
    pub async fn manage_in_person<O: Operation>(&self, operator: &InPerson, arguments: Arguments) -> Result<Value> {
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

async fn run<O: Operation>(service: &Service, actor: &Actor, arguments: Arguments) -> Result<Value> {
    if O::ABOUT.admins_only {
        actor.require_admin()?;
    }
    let input: O = serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|fault| {
        let fault = text::excerpt(&super::audit::without_secrets(&fault.to_string()), 300);
        Error::invalid("", format!("the arguments are not valid: {fault}"))
    })?;
    let output = input.run(service, actor).await?;
    serde_json::to_value(output).map_err(|error| Error::Unavailable(error.into()))
}

/// The ids behind the names that a list is filtered by. To a member, other users do not exist.
async fn user_and_resource_ids(
    service: &Service,
    actor: &Actor,
    user: Option<&str>,
    resource: Option<&str>,
) -> Result<(Option<String>, Option<String>)> {
    let user_id = match user {
        Some(user) => Some(service.user(actor, credentials::public_id(user)?).await?.id),
        None => None,
    };
    let resource_id = match resource {
        Some(resource) => Some(service.visible_resource(actor, resource).await?.id.clone()),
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
