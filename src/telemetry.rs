//! Sends traces over OTLP, as OpenTelemetry's standard variables say.

use std::collections::HashMap;

use anyhow::{Context as _, Result, bail};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Link, SpanKind, TraceContextExt, Tracer as _, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::tonic_types::transport::ClientTlsConfig;
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

/// Of W3C Trace Context.
pub const CONTEXT_FIELDS: [&str; 2] = ["traceparent", "tracestate"];
const NAME: &str = "valetkey";

#[derive(Clone)]
pub struct Tracer {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Tracer {
    /// `None` unless the variables ask for traces.
    pub fn from_variables() -> Result<Option<Self>> {
        let exporters = variable("OTEL_TRACES_EXPORTER");
        let is_wanted = match &exporters {
            Some(names) => names.split(',').any(|name| name.trim() == "otlp"),
            None => of_exporter("ENDPOINT").is_some(),
        };
        if !is_wanted || variable("OTEL_SDK_DISABLED").as_deref() == Some("true") {
            return Ok(None);
        }
        if of_exporter("ENDPOINT").is_some_and(|url| !url.starts_with("http://") && !url.starts_with("https://")) {
            bail!("the OTLP endpoint must begin with http:// or https://, such as http://collector:4318");
        }
        let exporter = match of_exporter("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => SpanExporter::builder().with_http().build(),
            Some("grpc") if of_exporter("ENDPOINT").is_some_and(|url| url.starts_with("https")) => {
                SpanExporter::builder().with_tonic().with_tls_config(ClientTlsConfig::new().with_native_roots()).build()
            }
            Some("grpc") => SpanExporter::builder().with_tonic().build(),
            Some(other) => bail!("the OTLP protocol must be http/protobuf or grpc, and not {other:?}"),
        };
        let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|pairs| pairs.contains("service.name"));
        let provider = SdkTracerProvider::builder()
            .with_resource(if is_named { resource } else { resource.with_service_name(NAME) }.build())
            .with_batch_exporter(exporter.context("the OTEL_EXPORTER_OTLP variables")?)
            .build();
        Ok(Some(Self { tracer: provider.tracer(NAME), provider }))
    }

    /// The context in a carrier, if it has a valid one.
    pub fn parent(&self, carrier: impl Fn(&str) -> Option<String>) -> Option<Context> {
        let fields: HashMap<_, _> =
            CONTEXT_FIELDS.iter().filter_map(|it| Some((it.to_string(), carrier(it)?))).collect();
        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &fields);
        let is_valid = context.span().span_context().is_valid();
        is_valid.then_some(context)
    }

    pub fn fields_of(&self, context: &Context) -> HashMap<String, String> {
        let mut fields = HashMap::new();
        TraceContextPropagator::new().inject_context(context, &mut fields);
        fields
    }

    pub fn start(
        &self,
        name: &str,
        kind: SpanKind,
        parent: &Context,
        attributes: Vec<KeyValue>,
        links: Vec<Link>,
    ) -> Context {
        let span =
            self.tracer.span_builder(name.to_owned()).with_kind(kind).with_attributes(attributes).with_links(links);
        parent.with_span(span.start_with_context(&self.tracer, parent))
    }

    /// Sends what is left, for at most five seconds.
    pub async fn close(self) {
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || self.provider.shutdown()).await {
            tracing::warn!(%error, "the last spans were not sent");
        }
    }
}

/// In lower case. An empty one counts as not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_ascii_lowercase()).filter(|value| !value.is_empty())
}

fn of_exporter(option: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{option}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{option}")))
}
