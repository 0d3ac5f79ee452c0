//! What must hold for each parser of ours, whatever its input. `tests.rs` tries seeded inputs, and the targets in
//! `tests/fuzz` try those that coverage leads to. Each `check` panics if a property fails.

#![expect(clippy::unwrap_used, reason = "a panic is how a property fails")]

pub mod action_names;
pub mod audiences;
pub mod events;
pub mod json;
pub mod messages;
pub mod redirects;
pub mod secrets;

#[cfg(test)]
mod tests;
