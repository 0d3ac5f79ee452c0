//! valetkey is an OAuth 2.1 authorization server and scoped API-key service for MCP servers.
//!
//! The library's public part is the guard, with which a Rust server accepts valetkey's keys and tokens.
//! `default-features = false` builds it without the service.

// First, so that every module has its macros.
#[macro_use]
#[doc(hidden)]
pub mod message;

pub mod guard;
mod net;
mod wire;

// The service, from the top layer down. What is public here is public for the binary and the tests only.
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod server;

#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
mod console;
#[cfg(feature = "server")]
mod gateway;
#[cfg(feature = "server")]
mod oauth;
#[cfg(feature = "server")]
mod scim;

#[cfg(feature = "server")]
mod remote;

#[cfg(feature = "server")]
mod app;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod service;

#[cfg(feature = "server")]
mod upstream;

#[cfg(feature = "server")]
mod mcp;

#[cfg(feature = "server")]
mod http;

#[cfg(feature = "server")]
mod export;
#[cfg(feature = "server")]
mod offload;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod error;

#[cfg(feature = "server")]
mod store;

#[cfg(feature = "server")]
mod telemetry;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod clock;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod crypto;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod fetch;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod policy;

#[cfg(feature = "server")]
mod locale;

// The rules that the guard shares with the service.
#[cfg(not(feature = "server"))]
#[doc(hidden)]
pub mod policy {
    pub mod audience;
    pub mod blocklist;
    pub mod dpop;
    pub mod json;
    pub mod scope;
    pub mod text;
}

#[cfg(all(test, feature = "server"))]
mod properties;
