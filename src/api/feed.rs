//! `POST /v1/feed` and `POST /v1/feed/uses`, for a guard that repeats answers by itself.

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;

use super::{calling_resource, parse_json, read_json};
use crate::app::App;
use crate::http::body::MAX_FORM;
use crate::http::problem::{Problem, private_json};
use crate::offload;
use crate::wire::feed::{FeedRequest, MAX_REPORT_BYTES};

pub async fn changes(State(app): State<App>, headers: HeaderMap, body: Body) -> Result<Response, Problem> {
    let service = &app.service;
    let view = service.view().await?;
    let resource = calling_resource(service, &view, &headers)?;
    let FeedRequest { cursor } = read_json(body, MAX_FORM).await?;
    Ok(private_json(service.feed.changes(resource, cursor.as_deref()).await?))
}

pub async fn uses(State(app): State<App>, headers: HeaderMap, body: Body) -> Result<Response, Problem> {
    let service = &app.service;
    let view = service.view().await?;
    let resource = calling_resource(service, &view, &headers)?;
    let bytes = app.budget.read::<Problem>(&resource.id, body, MAX_REPORT_BYTES).await?;
    // The bytes hold the room that their parsed form takes too.
    let (report, bytes) = offload::compute(bytes.len(), move || (parse_json(&bytes), bytes)).await?;
    Ok(private_json(service.feed.count(resource, report?, bytes.len()).await?))
}
