//! Charges and approvals.

use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use valetkey::service::caller::Call;
use valetkey::service::spending::{Payment, Reservation};

use super::{ApprovalRequest, Instance, Result, TestCaller, TestResource};

/// A call that has been decided. Its charge and approval are given back when it is dropped, unless it is kept.
pub struct Reserved {
    /// `allowed`, or the reason for the refusal.
    pub outcome: &'static str,
    pub charge: Value,
    reservation: Reservation,
}

impl Reserved {
    pub fn keep(&self) {
        self.reservation.keep();
    }

    pub async fn undo(&self) {
        self.reservation.undo().await;
    }
}

impl Instance {
    pub async fn reserve(&self, caller: &TestCaller, action: &str, arguments: Value, cost: Option<Value>) -> Reserved {
        let arguments = to_raw_value(&arguments).unwrap();
        let cost = cost.map(|cost| serde_json::from_value(cost).unwrap());
        let call = Call {
            action,
            arguments: Some(valetkey::policy::json::Text::Raw(&arguments)),
            cost: cost.as_ref(),
            ..Call::default()
        };
        let judged = self.service.authorizer.judge(&caller.0, call).await.unwrap();
        let (outcome, payment) = match self.service.authorizer.reserve(judged).await.unwrap() {
            Ok(allowed) => ("allowed", allowed.payment),
            Err(denied) => (denied.denial.reason(), Payment::default()),
        };
        Reserved { outcome, charge: json!(payment.charge), reservation: payment.reservation }
    }

    pub async fn settle_charge(&self, resource: &TestResource, id: &str, amount: i64) {
        self.service.spending.settle_charge(&*self.stored_resource(&resource.id).await, id, amount).await.unwrap();
    }

    /// Over the credential's whole life.
    pub async fn total_spent(&self, credential_id: &str) -> i64 {
        self.service.spending.spent(&self.actor, credential_id).await.unwrap().in_all
    }

    pub async fn approval(&self, id: &str) -> ApprovalRequest {
        self.service.spending.approval(&self.actor, id).await.unwrap()
    }

    pub async fn open_approvals(&self) -> Vec<ApprovalRequest> {
        self.service.spending.open_approvals(&self.actor).await.unwrap()
    }

    pub async fn decide_approval(&self, id: &str, allow: bool) -> ApprovalRequest {
        self.try_decide_approval(id, allow).await.unwrap()
    }

    pub async fn try_decide_approval(&self, id: &str, allow: bool) -> Result<ApprovalRequest> {
        self.service.spending.decide_approval(&self.actor, id, allow).await
    }
}
