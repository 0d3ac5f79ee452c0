//! Deciding about a credential: over HTTP as a resource asks, and step by step as the gateway does.

use serde_json::{Value, json};
use valetkey::service::caller::Caller;
use valetkey::service::model::Attempt;

use super::{Instance, TestApp, TestResource, Time, send};

/// Someone whose key or token has been accepted.
pub struct TestCaller(pub(super) Caller);

impl TestCaller {
    /// Of the key or grant, not of the token.
    pub fn expires_at(&self) -> Option<Time> {
        self.0.credential().expires_at
    }
}

impl TestApp {
    /// A request to the check API, signed by the resource.
    pub fn check_request(&self, resource: &TestResource) -> reqwest::RequestBuilder {
        self.post("/v1/check").basic_auth(&resource.id, Some(&resource.secret))
    }

    pub async fn check(&self, resource: &TestResource, body: Value) -> Value {
        send(self.check_request(resource).json(&body)).await.expect(200).json()
    }

    /// `allowed`, or the reason for the refusal.
    pub async fn outcome(&self, resource: &TestResource, token: &str, action: &str) -> String {
        outcome(&self.check(resource, json!({ "token": token, "action": action })).await)
    }

    pub async fn introspect(&self, resource: &TestResource, token: &str) -> Value {
        let request = self.post("/introspect").basic_auth(&resource.id, Some(&resource.secret));
        send(request.form(&[("token", token)])).await.expect(200).json()
    }
}

impl Instance {
    pub async fn caller(&self, resource: &TestResource, token: &str) -> TestCaller {
        let view = self.service.view().await.unwrap();
        let resource = view.resources.by_id(&resource.id).unwrap();
        TestCaller(
            self.service
                .authorizer
                .authenticate(&view, resource, token, &Default::default(), &Attempt::to_decide(None, self.now()))
                .await
                .unwrap()
                .unwrap(),
        )
    }

    /// `allowed`, or the reason why this caller's running call must end.
    pub async fn readmit(&self, caller: &TestCaller) -> &'static str {
        let again = self.service.authorizer.readmit(&self.service.view().await.unwrap(), &caller.0).await.unwrap();
        again.map_or_else(|denial| denial.reason(), |_| "allowed")
    }

    pub async fn explain(&self, credential_id: &str, action: &str, arguments: &Value) -> Value {
        json!(
            self.service.authorizer.explain(&self.actor, credential_id, action, &arguments.to_string()).await.unwrap()
        )
    }

    pub async fn claim_task(&self, caller: &TestCaller, id: &str, action: &str) {
        self.service.handles.claim_task(&caller.0, id, Some(action)).await.unwrap();
    }

    /// Notes a call that waits for input, and the charge that it has had.
    pub async fn allow_round(&self, call: &str, charge_id: Option<&str>) {
        self.service.spending.allow_round(&[call.as_bytes()], charge_id).await.unwrap();
    }
}

/// `allowed`, or the `reason` of a check's answer.
pub fn outcome(answer: &Value) -> String {
    if answer["allowed"] == true { "allowed".into() } else { answer["reason"].as_str().unwrap().into() }
}
