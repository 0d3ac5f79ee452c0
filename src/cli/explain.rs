//! `valetkey explain`

use anyhow::Result;
use clap::Args;

use super::Context;
use super::manager::Manager;
use super::output::table;
use crate::service::authorize::ExplainedStep;
use crate::service::management::credentials::public_id;

#[derive(Args)]
pub struct Explain {
    /// The id of a key or a grant, from its list
    credential_id: String,
    /// A tool's name, resources/read, prompts/get, or a request such as "GET /v1/invoices/7"
    action: String,
    /// The call's arguments, or a request's body. For resources/read give a uri, and for prompts/get a name and its arguments
    #[arg(long, value_name = "JSON", default_value = "{}")]
    arguments: String,
}

impl Explain {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (id, Context { service, operator, .. }) = (public_id(&self.credential_id)?, context);
        let explanation = service.authorizer.explain(operator, id, &self.action, &self.arguments).await?;
        let row = |step: &ExplainedStep| {
            [step.step.into(), if step.passed { "passed" } else { "REFUSED" }.into(), step.rule.to_string()]
        };
        let steps = table(["STEP", "RESULT", "RULE"], explanation.steps.iter().map(row));
        let verdict = match explanation.reason.zip(explanation.message.as_ref()) {
            Some((reason, message)) => format!("Refused with {reason}: {message}"),
            None => "Allowed.".into(),
        };
        Manager::Local(context).show(&explanation, format_args!("{steps}\n\n{verdict}"))
    }
}
