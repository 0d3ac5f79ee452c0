//! The authorization server, as its clients meet it.

mod access_tokens;
mod assertions;
mod authorize;
mod client_secrets;
mod codes;
mod devices;
mod discovery;
mod documents;
mod dpop;
mod exchange;
mod machines;
mod openid;
mod pushed;
mod refresh;
mod refusals;
mod registration;
mod resources;
mod revocation;
mod scopes;
mod signing_keys;
pub mod support;
