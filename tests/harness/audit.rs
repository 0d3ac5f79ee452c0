//! The audit log and the record of calls.

use serde_json::{Value, json};
use valetkey::error::OAuthCode;
use valetkey::service::model::AuditFilter;

use super::Instance;

impl Instance {
    /// The audit records of one event, newest first, as JSON.
    pub async fn audit(&self, event: &str) -> Vec<Value> {
        let filter = AuditFilter { event: Some(event.into()), ..Default::default() };
        let records = self.service.audit.records(&self.actor, filter, None, 100_000).await.unwrap();
        records.iter().map(|record| json!(record)).collect()
    }

    /// The records of calls that a query finds, newest first, as JSON.
    pub async fn calls(&self, query: Value) -> Vec<Value> {
        let reports = &self.service.reports;
        let filter = reports.call_filter(&self.actor, &serde_json::from_value(query).unwrap()).await.unwrap();
        reports.calls(&self.actor, &filter, None, 100_000).await.unwrap().iter().map(|record| json!(record)).collect()
    }

    /// As if the token endpoint had refused a stranger's request.
    pub async fn record_refusal(&self, cause: &str) {
        let error = OAuthCode::InvalidRequest.because(cause);
        self.service.audit.record_refusal("token", None, &error, [192, 0, 2, 1].into()).await;
    }
}
