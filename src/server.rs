//! Wires the entry points together, listens and shuts down.

mod connections;
mod metrics;
mod request;
mod routes;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use ipnet::IpNet;
use tokio::net::TcpListener;
use tokio::sync::watch;

pub use self::connections::Limits;
use self::metrics::Metrics;
use self::request::Handler;
use self::routes::Routes;
use crate::app::App;
pub use crate::console::paths as console_paths;
use crate::gateway::Gateway;
use crate::policy::audience;
use crate::service::Service;
use crate::service::model::InPerson;
use crate::telemetry::Tracer;

pub struct Options {
    pub listen: String,
    pub issuer: Option<String>,
    pub trusted_proxies: Vec<IpNet>,
}

pub struct Server {
    pub limits: Limits,
    listener: TcpListener,
    metrics_listener: Option<TcpListener>,
    app: App,
    stop: watch::Sender<bool>,
}

impl Server {
    /// Binds the address and records the issuer. Connections wait until `run`.
    pub async fn bind(service: Arc<Service>, operator: &InPerson, options: Options) -> anyhow::Result<Self> {
        let listener = listen_on(&options.listen).await?;
        let own_address = loopback_issuer(&options.listen, listener.local_addr()?);
        service.instance.announce(operator, own_address.as_deref(), options.issuer.as_deref()).await?;
        let (stop, stopping) = watch::channel(false);
        let app = App::new(service, options.trusted_proxies.into(), stopping);
        Ok(Self { limits: Limits::default(), listener, metrics_listener: None, app, stop })
    }

    /// Metrics have an address of their own, so that no proxy in front of the service can expose them.
    pub async fn bind_metrics(&mut self, address: &str) -> anyhow::Result<SocketAddr> {
        Ok(self.metrics_listener.insert(listen_on(address).await?).local_addr()?)
    }

    /// Sends traces if OpenTelemetry's variables ask for that, and says whether they do.
    pub fn trace_as_variables_say(&mut self) -> anyhow::Result<bool> {
        self.app.tracer = Tracer::from_variables()?;
        Ok(self.app.tracer.is_some())
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `shutdown` completes, then lets requests finish and writes what is still in memory.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { limits, listener, metrics_listener, app, stop } = self;
        app.service.upkeep.catch_up().await;
        let gateway = Gateway::new(app.clone());
        let metrics = metrics_listener.is_some().then(|| Metrics::new(Arc::clone(&app.service)));
        let handler = |routes, metrics| Handler::new(routes, Arc::clone(&app.trusted_proxies), metrics);
        let service = async {
            let handler = handler(Routes::of_service(app.clone(), Arc::clone(&gateway)), metrics.clone());
            let stopping = async {
                shutdown.await;
                tracing::info!("stopping");
                stop.send_replace(true);
            };
            connections::serve(listener, handler, limits, stopping).await;
            // While the upkeep still runs: dropping it in the middle of a flush would lose that batch.
            app.service.upkeep.flush_at_last().await;
        };
        let scrapes = async {
            match metrics_listener.zip(metrics.clone()) {
                Some((listener, metrics)) => {
                    connections::serve(
                        listener,
                        handler(Routes::only(metrics.routes()), None),
                        limits,
                        std::future::pending(),
                    )
                    .await
                }
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = service => {}
            () = scrapes => {}
            () = app.service.upkeep.run() => {}
            () = app.service.upstreams.keep_tending() => {}
            () = gateway.keep_importing() => {}
            () = gateway.keep_watching() => {}
        }
        app.service.providers.finish_rechecks().await;
        app.service.upstreams.close().await;
        app.service.close_database().await;
        if let Some(tracer) = app.tracer {
            tracer.close().await;
        }
        Ok(())
    }
}

async fn listen_on(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address.trim()).await.with_context(|| format!("cannot listen on {address}"))
}

/// The listening address as an issuer, if it can be reached on loopback.
fn loopback_issuer(listen: &str, mut bound: SocketAddr) -> Option<String> {
    if bound.ip().is_unspecified() {
        bound.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let address =
        if listen.starts_with("localhost:") { format!("localhost:{}", bound.port()) } else { bound.to_string() };
    audience::issuer(&format!("http://{address}")).ok()
}
