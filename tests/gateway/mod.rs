//! The gateway, in front of a mock upstream that each test starts on loopback.

mod activity;
mod answers;
mod calls;
mod commands;
mod connections;
mod decisions;
mod dpop;
mod entry;
mod env;
mod events;
mod handles;
mod imports;
mod least_privilege;
mod lists;
mod load;
mod mock;
mod paid;
mod processes;
mod puppet;
mod reading;
mod resources;
mod sloppy;
mod sse;
mod streams;
