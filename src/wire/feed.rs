//! What travels between valetkey and a guard that follows the feed.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Of a report's body. nginx passes on no more unless it is told to.
pub const MAX_REPORT_BYTES: usize = 1024 * 1024;
/// valetkey remembers a report's id for this long, and so refuses an older report.
pub const MAX_REPORT_AGE: Duration = Duration::from_secs(60 * 60);

/// The body of `POST /v1/feed`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FeedRequest {
    /// From the last answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

/// The answer of `POST /v1/feed`. It has every change that was committed before the request arrived.
#[derive(Serialize, Deserialize)]
pub struct FeedAnswer {
    pub cursor: String,
    /// No answer that was kept holds any more.
    pub drop_all: bool,
    /// Nor does one that depends on any of these.
    pub changed: Vec<String>,
}

/// Lets a guard give an answer of the check API again by itself, while it holds a lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reuse {
    /// From the moment at which the guard sent the check.
    pub for_ms: u64,
    /// What the feed will name if the answer may have changed.
    pub depends_on: Vec<String>,
    /// Whether it holds for the same action with other arguments too.
    pub any_arguments: bool,
    /// Stands for the credential and the call in a report.
    pub ticket: String,
}

/// The body of `POST /v1/feed/uses`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report<Text> {
    /// Random, and the same when the report is repeated.
    pub id: String,
    /// How long ago the moment was from which its times count. So the guard's clock need not be right.
    pub age_ms: u64,
    pub uses: Vec<Uses<Text>>,
}

/// The times at which a guard gave one answer again, to one address.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Uses<Text> {
    pub ticket: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// One for each use.
    pub at_ms: Vec<u32>,
}

/// The answer of `POST /v1/feed/uses`.
#[derive(Serialize, Deserialize)]
pub struct ReportAnswer {
    /// How many uses had a ticket that valetkey did not give to this resource.
    pub ignored: usize,
}
