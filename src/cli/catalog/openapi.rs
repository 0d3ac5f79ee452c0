//! `valetkey catalog import --openapi`

use std::path::Path;

use anyhow::Result;

use super::class;
use crate::cli::output::{or_dash, table};
use crate::cli::{Context, input};
use crate::message::Message;
use crate::policy::catalog::{Action, UnknownActions};
use crate::policy::openapi::{self, MAX_DOCUMENT};
use crate::service::management::resources::ActionRecord;
use crate::service::model::Resource;

/// Of a larger import, only the blocked operations are listed.
const MAX_ROWS: usize = 60;

pub async fn import(context: &Context, resource: &Resource, file: &Path, prefix: Option<&str>) -> Result<()> {
    let Context { service, operator, out } = context;
    let (name, bytes) = match file.to_str() {
        Some("-") => ("standard input".into(), input::piped(MAX_DOCUMENT)?.into_bytes()),
        _ => (file.display().to_string(), input::file(file, MAX_DOCUMENT)?),
    };
    let prefix = prefix.or(resource.catalog.path_prefix.as_deref());
    let operations = openapi::read(&name, &bytes, prefix).map_err(anyhow::Error::msg)?;
    let merged = service.resources.import_operations(operator, &resource.id, operations).await?;

    let Resource { name, catalog, .. } = &*service.resources.current(resource).await?;
    let touched = merged.added.iter().chain(&merged.changed).filter_map(|it| catalog.actions.get_key_value(it));
    let mut rows: Vec<(&String, &Action)> = touched.collect();
    let mut text = String::from(Message::join(merged.in_words(), "\n"));
    if rows.len() > MAX_ROWS {
        let example = rows.iter().find_map(|(_, action)| action.route.as_ref());
        text.extend(
            example.map(|route| format!("\nThe first is {route}, and `valetkey resource show {name}` lists all.")),
        );
        rows.retain(|(_, action)| action.blocked.is_some());
        text += &format!(" Blocked: {}.", rows.len());
    }
    let row = |(name, action): &(&String, &Action)| {
        [(*name).clone(), or_dash(action.route.as_ref()), class(&ActionRecord::of(catalog, name, action))]
    };
    text.extend(
        (!rows.is_empty()).then(|| format!("\n\n{}", table(["ACTION", "ROUTE", "CLASS"], rows.iter().map(row)))),
    );
    text += match catalog.unknown_actions {
        UnknownActions::Deny => "\n\nAny other request is refused.",
        UnknownActions::Create => "\n\nAny other request needs create.",
    };
    if catalog.actions.values().any(|action| action.awaits_review) {
        text += &format!(" `valetkey catalog review {name}` shows what awaits review.");
    }
    out.result(merged, text)
}
