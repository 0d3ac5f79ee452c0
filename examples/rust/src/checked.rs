//! Puts an rmcp server's tools, resources and prompts through the guard. Copy this file, and serve `Checked(server)`.

use std::borrow::Cow;

use axum::http::request::Parts;
use rmcp::model::*;
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};
use valetkey::guard::{Call, Caller, Refusal};

type Context = RequestContext<RoleServer>;
type Notice = NotificationContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;
type Answer<T> = Result<T, ErrorData>;

/// Everything is checked by its name or URI, so that nothing new can be forgotten.
pub struct Checked<S>(pub S);

/// Fails if the server was mounted without the guard.
pub fn caller(context: &Context) -> Answer<Caller> {
    let caller = context.extensions.get::<Parts>().and_then(|request| request.extensions.get::<Caller>());
    caller.cloned().ok_or_else(|| ErrorData::internal_error("this request did not pass the guard", None))
}

fn error(caller: &Caller, refusal: &Refusal) -> ErrorData {
    caller.challenge(refusal);
    ErrorData::invalid_params(refusal.to_string(), Some(json!({ "reason": refusal.reason() })))
}

fn tool_error(caller: &Caller, refusal: &Refusal) -> CallToolResponse {
    caller.challenge(refusal);
    let mut result = CallToolResult::error(vec![ContentBlock::text(refusal.to_string())]);
    // By this, `valetkey call` tells a quote from a failure.
    let facts = json!({ "reason": refusal.reason(), "approval": refusal.approval(), "quote": refusal.quote() });
    result.meta = Some(MetaObject(Map::from_iter([("valetkey/refusal".into(), facts)])));
    result.into()
}

async fn check_resource(context: &Context, uri: &str) -> Answer<()> {
    let caller = caller(context)?;
    caller.check_resource(uri).await.map_err(|refusal| error(&caller, &refusal))
}

async fn check_prompt(context: &Context, name: &str, arguments: Option<&str>) -> Answer<()> {
    let caller = caller(context)?;
    caller.check_prompt(name, arguments).await.map_err(|refusal| error(&caller, &refusal))
}

/// Lists what the server lists and the credential may use. That list is its own, so no cache may share it.
macro_rules! filtered {
    ($server:expr, $method:ident($request:expr, $context:expr), $entries:ident, $filter:ident, $name:ident) => {{
        let caller = caller(&$context)?;
        let mut list = $server.$method($request, $context).await?;
        let entries = caller.$filter(list.$entries, |entry| &entry.$name).await;
        list.$entries = entries.map_err(|refusal| error(&caller, &refusal))?;
        (list.ttl_ms, list.cache_scope) = (Some(0), Some(CacheScope::Private));
        Ok(list)
    }};
}

/// For what needs only a live credential.
macro_rules! forwarded {
    ($($method:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {
        $(async fn $method(&self, $($argument: $type),*) -> $answer {
            self.0.$method($($argument),*).await
        })*
    };
}

#[allow(deprecated, reason = "clients of 2025 still subscribe and set a log level")]
impl<S: ServerHandler> ServerHandler for Checked<S> {
    async fn call_tool(&self, mut request: CallToolRequestParams, context: Context) -> Answer<CallToolResponse> {
        let caller = caller(&context)?;
        let arguments = Value::Object(request.arguments.clone().unwrap_or_default()).to_string();
        let call = Call::new(request.name.clone()).arguments(arguments).request_state(request.request_state.clone());
        let round = match caller.check(&call).await {
            Ok(allowed) => allowed.round,
            Err(refusal) => return Ok(tool_error(&caller, &refusal)),
        };
        let Some(round) = round else {
            return self.0.call_tool(request, context).await;
        };
        // A paid call. The person saw the arguments alone, so nothing else may steer its first round.
        request.request_state = round.request_state.clone();
        request.input_responses.take_if(|_| round.first);
        let mut response = self.0.call_tool(request, context).await?;
        if let CallToolResponse::InputRequired(asked) = &mut response {
            match caller.allow_round(&round, asked.request_state.as_deref()).await {
                Ok(state) => asked.request_state = Some(state),
                Err(refusal) => return Ok(tool_error(&caller, &refusal)),
            }
        }
        Ok(response)
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: Context,
    ) -> Answer<ReadResourceResponse> {
        check_resource(&context, &request.uri).await?;
        self.0.read_resource(request, context).await
    }

    async fn subscribe(&self, request: SubscribeRequestParams, context: Context) -> Answer<()> {
        check_resource(&context, &request.uri).await?;
        self.0.subscribe(request, context).await
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Answer<()> {
        for uri in subscription.accepted().resource_subscriptions.iter().flatten() {
            check_resource(subscription.request_context(), uri).await?;
        }
        self.0.listen(subscription).await
    }

    async fn get_skill(&self, request: GetSkillRequestParams, context: Context) -> Answer<GetSkillResult> {
        check_resource(&context, &request.uri).await?;
        self.0.get_skill(request, context).await
    }

    async fn get_prompt(&self, request: GetPromptRequestParams, context: Context) -> Answer<GetPromptResponse> {
        let arguments = json!(request.arguments.clone().unwrap_or_default()).to_string();
        check_prompt(&context, &request.name, Some(&arguments)).await?;
        self.0.get_prompt(request, context).await
    }

    async fn complete(&self, request: CompleteRequestParams, context: Context) -> Answer<CompleteResult> {
        match &request.r#ref {
            Reference::Resource(template) => check_resource(&context, &template.uri).await?,
            Reference::Prompt(prompt) => check_prompt(&context, &prompt.name, None).await?,
            _ => return Err(ErrorData::invalid_params("this kind of reference cannot be checked", None)),
        }
        self.0.complete(request, context).await
    }

    async fn list_tools(&self, page: Page, context: Context) -> Answer<ListToolsResult> {
        filtered!(self.0, list_tools(page, context), tools, filter, name)
    }

    async fn list_resources(&self, page: Page, context: Context) -> Answer<ListResourcesResult> {
        filtered!(self.0, list_resources(page, context), resources, filter_resources, uri)
    }

    async fn list_resource_templates(&self, page: Page, context: Context) -> Answer<ListResourceTemplatesResult> {
        filtered!(self.0, list_resource_templates(page, context), resource_templates, filter_resources, uri_template)
    }

    async fn list_skills(&self, page: Page, context: Context) -> Answer<ListSkillsResult> {
        filtered!(self.0, list_skills(page, context), skills, filter_resources, uri)
    }

    async fn read_resource_directory(
        &self,
        request: ReadResourceDirectoryRequestParams,
        context: Context,
    ) -> Answer<ReadResourceDirectoryResult> {
        check_resource(&context, &request.uri).await?;
        filtered!(self.0, read_resource_directory(request, context), resources, filter_resources, uri)
    }

    async fn list_prompts(&self, page: Page, context: Context) -> Answer<ListPromptsResult> {
        filtered!(self.0, list_prompts(page, context), prompts, filter_prompts, name)
    }

    /// A method of the server's own is an action of that name.
    /// With `max_price` 0 and no arguments, one that has a price or needs approval is refused, as at the gateway.
    async fn on_custom_request(&self, request: CustomRequest, context: Context) -> Answer<CustomResult> {
        let caller = caller(&context)?;
        let call = Call::new(request.method.clone()).max_price(0);
        caller.check(&call).await.map_err(|refusal| error(&caller, &refusal))?;
        self.0.on_custom_request(request, context).await
    }

    forwarded! {
        ping(context: Context) -> Answer<()>;
        initialize(request: InitializeRequestParams, context: Context) -> Answer<InitializeResult>;
        discover(context: Context) -> Answer<DiscoverResult>;
        set_level(request: SetLevelRequestParams, context: Context) -> Answer<()>;
        unsubscribe(request: UnsubscribeRequestParams, context: Context) -> Answer<()>;
        get_task(request: GetTaskParams, context: Context) -> Answer<GetTaskResult>;
        update_task(request: UpdateTaskParams, context: Context) -> Answer<()>;
        cancel_task(request: CancelTaskParams, context: Context) -> Answer<()>;
        on_cancelled(notification: CancelledNotificationParam, context: Notice) -> ();
        on_progress(notification: ProgressNotificationParam, context: Notice) -> ();
        on_initialized(context: Notice) -> ();
        on_roots_list_changed(context: Notice) -> ();
        on_custom_notification(notification: CustomNotification, context: Notice) -> ();
    }

    fn get_info(&self) -> ServerConfig {
        self.0.get_info()
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        self.0.get_tool(name)
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        self.0.supported_protocol_versions()
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        self.0.accepted_subscription_filter(requested)
    }
}
