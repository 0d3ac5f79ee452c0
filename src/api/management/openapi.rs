//! The OpenAPI document of the management routes.

use axum::Json;
use axum::extract::State;
use serde_json::{Map, Value, json};

use super::route::Complaint;
use crate::app::App;
use crate::export::Format;
use crate::http::problem::Problem;
use crate::mcp::JSON;
use crate::service::management::calls::{EXPORT_PATH, ListCalls};
use crate::service::management::page::{MAX_ANSWER_BYTES, MAX_RECORDS};
use crate::service::management::{Definition, OPERATIONS, Operation, schema};

const REFUSALS: [(&str, &str); 6] = [
    ("400", "The arguments are not valid."),
    ("401", "There is no credential, or it does not count at this resource."),
    ("403", "The credential or its owner may not do this."),
    ("404", "There is no such thing, or the credential's owner may not see it."),
    ("429", "The credential's rate is used up. Retry-After says for how long."),
    ("503", "Nothing was decided. Keep the credential and try again."),
];
const REFUSALS_OF_BODIES: [(&str, &str); 2] =
    [("408", "The body did not arrive in time."), ("413", "The body is larger than 64 KiB.")];

pub async fn serve(State(app): State<App>) -> Result<Json<Value>, Problem> {
    let config = app.service.config().await?;
    let description = format!(
        "Lists, shows and revokes. Nothing here mints, widens or approves. But for an export, an answer has at most {MAX_RECORDS} \
         records and {} KiB.",
        MAX_ANSWER_BYTES / 1024
    );
    let credential = format!("An API key or an access token for the resource {}.", config.resources.built_in.uri);
    Ok(Json(json!({
        "openapi": "3.1.0",
        "info": { "title": "Managing valetkey", "version": env!("CARGO_PKG_VERSION"), "description": description },
        "servers": [{ "url": config.issuer }],
        "security": [{ "bearer": [] }],
        "paths": OPERATIONS.iter().map(path_item).chain(export_item()).collect::<Map<_, _>>(),
        "components": {
            "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer", "description": credential } },
            "schemas": { "Error": schema::of_output::<Complaint>() },
        },
    })))
}

fn path_item(definition: &Definition) -> (String, Value) {
    let (about, input) = (&definition.about, (definition.input_schema)());
    let mut operation = json!({
        "operationId": about.name,
        "summary": about.title,
        "description": format!("{} It needs the scope {}.", about.description, about.level),
        "tags": [about.toolset],
        "responses": { "200": response("Done.", (definition.output_schema)()) },
    });
    for (status, meaning) in REFUSALS.iter().chain(REFUSALS_OF_BODIES.iter().filter(|_| !about.only_reads())) {
        operation["responses"][status] = response(meaning, json!({ "$ref": "#/components/schemas/Error" }));
    }
    let item = if about.only_reads() {
        let fields = input["properties"].as_object().into_iter().flatten();
        operation["parameters"] =
            fields.map(|(name, schema)| parameter(name, schema, about.path_field() == Some(name))).collect();
        json!({ "get": operation })
    } else {
        operation["requestBody"] = json!({ "required": true, "content": { JSON: { "schema": input } } });
        json!({ "post": operation })
    };
    (about.path.to_owned(), item)
}

/// It is `list_calls` with a format in place of a cursor.
fn export_item() -> Option<(String, Value)> {
    let (_, mut item) = path_item(OPERATIONS.iter().find(|operation| operation.about.name == ListCalls::ABOUT.name)?);
    let (get, formats) = (&mut item["get"], [Format::JsonLines, Format::Csv]);
    (get["operationId"], get["summary"]) = ("export_calls".into(), "Export calls".into());
    get["description"] =
        "Every record that list_calls would give, as one file of any size. It counts as that action.".into();
    let content: Value = formats.map(|format| (format.media_type(), json!({}))).into_iter().collect();
    get["responses"]["200"] = json!({ "description": "Newest first.", "content": content });
    let format = json!({ "type": "string", "enum": formats.map(Format::extension), "description": "By default jsonl" });
    *get["parameters"].as_array_mut()?.iter_mut().find(|it| it["name"] == "cursor")? =
        parameter("format", &format, false);
    Some((EXPORT_PATH.to_owned(), item))
}

fn parameter(name: &str, schema: &Value, is_in_path: bool) -> Value {
    let place = if is_in_path { "path" } else { "query" };
    json!({ "name": name, "in": place, "required": is_in_path, "description": schema["description"], "schema": schema })
}

fn response(description: &str, schema: Value) -> Value {
    json!({ "description": description, "content": { JSON: { "schema": schema } } })
}
