//! A notebook as an MCP server, on rmcp and valetkey's guard.

mod checked;

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::http::Uri;
use rmcp::handler::server::tool::{InputResponses, RequestState};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{
    CallToolResponse, CallToolResult, ContentBlock, GetPromptRequestParams, GetPromptResponse, GetPromptResult,
    Implementation, InputRequiredResult, ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult,
    PaginatedRequestParams, Prompt, PromptMessage, ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult,
    Resource, ResourceContents, ResourceTemplate, Role, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, schemars, tool, tool_handler, tool_router};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use valetkey::guard::Guard;

use crate::checked::Checked;

type Context = RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;

#[derive(Clone, Default)]
struct Notebook {
    notes_by_user: Arc<Mutex<HashMap<String, Vec<String>>>>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Note {
    text: String,
}

fn user(context: &Context) -> Result<String, ErrorData> {
    Ok(checked::caller(context)?.identity().subject.clone())
}

#[tool_router]
impl Notebook {
    #[tool(description = "List your notes.")]
    async fn list_notes(&self, context: Context) -> Result<String, ErrorData> {
        Ok(self.notes_by_user.lock().await.get(&user(&context)?).map(|notes| notes.join("\n")).unwrap_or_default())
    }

    #[tool(description = "Add a note.")]
    async fn add_note(&self, Parameters(note): Parameters<Note>, context: Context) -> Result<String, ErrorData> {
        self.notes_by_user.lock().await.entry(user(&context)?).or_default().push(note.text);
        Ok("Added.".into())
    }

    #[tool(description = "Clear your notes. It asks first.")]
    async fn clear_notes(
        &self,
        RequestState(state): RequestState,
        InputResponses(answers): InputResponses,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let answer = answers.and_then(|mut answers| answers.remove("sure"));
        let Some(answer) = answer.filter(|_| state.as_deref() == Some("asked")) else {
            let form = json!({ "message": "Clear them?", "requestedSchema": { "type": "object", "properties": {} } });
            let questions =
                serde_json::from_value(json!({ "sure": { "method": "elicitation/create", "params": form } }));
            let questions = questions.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
            return Ok(InputRequiredResult::new(Some(questions), Some("asked".into())).into());
        };
        let mut outcome = "Kept.";
        if answer["action"] == "accept" {
            self.notes_by_user.lock().await.remove(&user(&context)?);
            outcome = "Cleared.";
        }
        Ok(CallToolResult::success(vec![ContentBlock::text(outcome)]).into())
    }

    #[tool(description = "Delete your account with all its notes.")]
    async fn delete_account(&self, context: Context) -> Result<String, ErrorData> {
        self.notes_by_user.lock().await.remove(&user(&context)?);
        Ok("Deleted.".into())
    }
}

#[tool_handler]
impl ServerHandler for Notebook {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_prompts().enable_resources().enable_tools().build())
            .with_server_info(Implementation::new("notebook", env!("CARGO_PKG_VERSION")))
    }

    async fn list_resources(&self, _: Page, _: Context) -> Result<ListResourcesResult, ErrorData> {
        Ok(ListResourcesResult::with_all_items(vec![Resource::new("notebook://about", "about")]))
    }

    async fn list_resource_templates(&self, _: Page, _: Context) -> Result<ListResourceTemplatesResult, ErrorData> {
        Ok(ListResourceTemplatesResult::with_all_items(vec![ResourceTemplate::new(
            "notebook://notes/{number}",
            "note",
        )]))
    }

    async fn read_resource(
        &self,
        ReadResourceRequestParams { uri, .. }: ReadResourceRequestParams,
        context: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let notes = self.notes_by_user.lock().await.get(&user(&context)?).cloned().unwrap_or_default();
        let text = match uri.strip_prefix("notebook://notes/") {
            Some(number) => number.parse().ok().and_then(|number: usize| notes.get(number.checked_sub(1)?).cloned()),
            None => (uri == "notebook://about").then(|| "A notebook.".to_owned()),
        };
        let text = text.ok_or_else(|| ErrorData::resource_not_found("There is no such resource.", None))?;
        Ok(ReadResourceResult::new(vec![ResourceContents::text(text, uri)]).into())
    }

    async fn list_prompts(&self, _: Page, _: Context) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::with_all_items(vec![Prompt::new("summarize_notes", None::<String>, None)]))
    }

    async fn get_prompt(&self, request: GetPromptRequestParams, _: Context) -> Result<GetPromptResponse, ErrorData> {
        if request.name != "summarize_notes" {
            return Err(ErrorData::invalid_params("There is no such prompt.", None));
        }
        Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, "List my notes, and summarize them.")]).into())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let guard = Guard::from_env()?;
    let uri: Uri = std::env::var("VALETKEY_RESOURCE_URI")?.trim().parse()?;

    // With no sessions, none can pass to another user. A JSON answer waits for the check, and so can be a challenge.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .enforce_origin_validation();
    let notebook = Notebook::default();
    let mcp = StreamableHttpService::new(
        move || Ok(Checked(notebook.clone())),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    let app = Router::new().route_service(uri.path(), mcp).layer(guard);

    let listener = TcpListener::bind(("127.0.0.1", uri.port_u16().unwrap_or(8000))).await?;
    tracing::info!("serving {uri}");
    Ok(axum::serve(listener, app).await?)
}
