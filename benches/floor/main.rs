//! A check or a gateway call on hyper as it is usually used: it parses the body, hashes the key and looks it up. It has
//! no rules, no lease, no record and no timeout.
//!
//! `valetkey-floor PORT KEYS_FILE [UPSTREAM_PORT]` answers as the check API does, or with an upstream passes calls on.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest::{SHA256, digest};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;
type Body = Full<Bytes>;
/// A stream passes as it comes.
type Answer = Either<Body, Incoming>;

static JSON: HeaderValue = HeaderValue::from_static("application/json");

struct Floor {
    /// By the key's fingerprint.
    ids: HashMap<Vec<u8>, HeaderValue>,
    upstream: Option<u16>,
    idle: Mutex<Vec<SendRequest<Body>>>,
}

#[derive(Deserialize)]
struct Check<'a> {
    token: &'a str,
}

#[derive(Serialize)]
struct Verdict<'a> {
    allowed: bool,
    credential_id: &'a str,
}

#[derive(Deserialize)]
struct Call<'a> {
    method: &'a str,
}

impl Floor {
    fn id_of(&self, key: &str) -> Result<&HeaderValue> {
        Ok(self.ids.get(digest(&SHA256, key.as_bytes()).as_ref()).ok_or("no such key")?)
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Answer>> {
        let (mut parts, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let said = match self.upstream {
            None => {
                let credential_id = self.id_of(serde_json::from_slice::<Check>(&body)?.token)?.to_str()?;
                serde_json::to_vec(&Verdict { allowed: true, credential_id })?.into()
            }
            Some(port) => {
                let bearer = parts.headers.remove(AUTHORIZATION).ok_or("no key")?;
                let id = self.id_of(bearer.to_str()?.trim_start_matches("Bearer "))?;
                let listens = parts.method == Method::GET;
                if !listens && serde_json::from_slice::<Call>(&body)?.method != "tools/call" {
                    return Err("no call".into());
                }
                parts.headers.insert("valetkey-credential-id", id.clone());
                let mut sender = self.connection(port).await?;
                let answer = sender.send_request(Request::from_parts(parts, body.into())).await?;
                if listens {
                    return Ok(answer.map(Either::Right));
                }
                let said = answer.into_body().collect().await?.to_bytes();
                self.idle.lock().map_err(|_| "poisoned")?.push(sender);
                said
            }
        };
        Ok(Response::builder().header(CONTENT_TYPE, &JSON).body(Either::Left(Body::new(said)))?)
    }

    async fn connection(&self, port: u16) -> Result<SendRequest<Body>> {
        let idle = self.idle.lock().map_err(|_| "poisoned")?.pop();
        let mut sender = match idle {
            Some(sender) => sender,
            None => {
                let stream = TcpStream::connect(("127.0.0.1", port)).await?;
                stream.set_nodelay(true)?;
                let (sender, connection) = handshake(TokioIo::new(stream)).await?;
                tokio::spawn(connection);
                sender
            }
        };
        sender.ready().await?;
        Ok(sender)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [port, keys, upstream @ ..] = arguments.as_slice() else {
        return Err("usage: valetkey-floor PORT KEYS_FILE [UPSTREAM_PORT]".into());
    };
    let entry = |(number, key): (usize, &str)| (digest(&SHA256, key.as_bytes()).as_ref().to_vec(), number.into());
    let floor = Arc::new(Floor {
        ids: std::fs::read_to_string(keys)?.lines().enumerate().map(entry).collect(),
        upstream: upstream.first().map(|port| port.parse()).transpose()?,
        idle: Mutex::default(),
    });
    let listener = TcpListener::bind(("127.0.0.1", port.parse::<u16>()?)).await?;
    loop {
        let ((stream, _), floor) = (listener.accept().await?, Arc::clone(&floor));
        stream.set_nodelay(true)?;
        tokio::spawn(async move {
            let answer = service_fn(|request| floor.answer(request));
            drop(http1::Builder::new().writev(false).serve_connection(TokioIo::new(stream), answer).await);
        });
    }
}
