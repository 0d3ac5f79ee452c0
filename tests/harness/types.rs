//! The plain types and constants of valetkey that tests name.

pub use valetkey::clock::Clock;
pub use valetkey::crypto::random;
pub use valetkey::crypto::secret::{Fingerprint, Secret, SecretKind};
pub use valetkey::crypto::signing::{Algorithm, SigningKey};
pub use valetkey::error::{Error, Result};
pub use valetkey::policy::arguments::Only;
pub use valetkey::policy::catalog::{Action, Catalog, Hint};
pub use valetkey::policy::json::mended;
pub use valetkey::policy::limits::{Limits, Period};
pub use valetkey::policy::scope::Level;
pub use valetkey::policy::settings::{SETTINGS, Settings};
pub use valetkey::policy::time::{DAY, HOUR, MINUTE, Time, parse_moment};
pub use valetkey::server::{Limits as ConnectionLimits, console_paths};
pub use valetkey::service::Options;
pub use valetkey::service::accounts::{
    CHALLENGE_LIFETIME, FRESH_FOR, MAX_PASSKEYS, SECOND_STEP_LIFETIME, SESSION_LIFETIME,
};
pub use valetkey::service::audit::{REFUSAL_EVENT, REFUSALS_KEPT};
pub use valetkey::service::clients::NEVER_GRANTED_KEPT;
pub use valetkey::service::clients::{ClientAuth, NewClient};
pub use valetkey::service::credentials::Choice;
pub use valetkey::service::credentials::NewKey;
pub use valetkey::service::forms::{REFUSAL_WINDOW, REPEAT_WINDOW};
pub use valetkey::service::management::OPERATIONS;
pub use valetkey::service::model::{
    ConnectionKind, Credential, CredentialFilter, Joining, Provider, ProviderKind, Role, Status as CredentialStatus,
    User,
};
pub use valetkey::service::providers::ProviderEdit;
pub use valetkey::service::resources::{Command, Location, ResourceEdit};
pub use valetkey::service::spending::{APPROVAL_LIFETIME, ApprovalRequest, ApprovalState, MAX_PENDING};
pub use valetkey::service::users::NewUser;
