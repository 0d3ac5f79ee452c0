//! The data that every subject speaks of. Those that are one row are defined beside their SQL.

mod actor;
mod attempt;
mod config;
mod event;
mod notice;
mod resource;
mod resource_index;
mod signing_key;
pub mod why;

pub(super) use self::actor::Confirmation;
pub use self::actor::{Actor, Deed, InPerson};
pub use self::attempt::{ALLOWED, Asked, Attempt, Cause, Ending, FAILED, INVALID_REQUEST, OK, TOOL_ERROR, Target};
pub(super) use self::attempt::{Progress, Running};
pub use self::config::Config;
pub(super) use self::config::{LISTENING_ADDRESS, Stale, issuer_in};
pub(super) use self::event::Event;
pub use self::resource::{BUILT_IN, Resource};
pub(super) use self::resource::{COMMAND_PREFIX, gateway_uri, names_command, no_such_resource};
pub use self::resource_index::ResourceIndex;
pub use self::signing_key::{KeySet, PublishedKey, VerifiedToken};
pub use crate::store::audit::{AuditFilter, AuditRecord};
pub use crate::store::calls::Class;
pub use crate::store::calls::search::CallFilter;
pub use crate::store::clients::{Ceiling, Client, ClientOrigin};
pub use crate::store::connections::{Connection, ConnectionKind};
pub use crate::store::credentials::{
    Credential, CredentialFilter, CredentialKind, CredentialState, Listed, Status, Terms,
};
pub use crate::store::deliveries::{Delivery, DeliveryState};
pub use crate::store::groups::{Group, GroupAccess, ListedGroup, Member};
pub use crate::store::identities::Identity;
pub use crate::store::notices::{Notice, NoticeType};
pub use crate::store::providers::{Joining, Provider, ProviderKind};
pub use crate::store::resources::Protocol;
pub use crate::store::users::{AccessException, Role, User};
pub use crate::store::webhooks::{Webhook, WebhookFormat};
