//! Against a server that writes whatever bytes a test gives it.

use std::sync::atomic::{AtomicUsize, Ordering};

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

use super::*;

const DONE: &str = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone";
/// In a reply, these two are not sent.
const CLOSE: &str = "<close>";
const PAUSE: &str = "<pause>";

struct Server {
    port: u16,
    connections: Arc<AtomicUsize>,
    requests: Arc<AtomicUsize>,
    closed: mpsc::UnboundedReceiver<()>,
}

/// A request's body is the reply that it gets, and then `<end>`.
async fn reply(mut stream: impl AsyncRead + AsyncWrite + Unpin, requests: &AtomicUsize) -> std::io::Result<()> {
    loop {
        let mut request = Vec::new();
        while !request.ends_with(b"<end>") {
            request.push(stream.read_u8().await?);
        }
        requests.fetch_add(1, Ordering::SeqCst);
        let request = String::from_utf8(request).unwrap();
        let script = request.split_once("\r\n\r\n").unwrap().1.trim_end_matches("<end>");
        for (number, part) in script.trim_end_matches(CLOSE).split(PAUSE).enumerate() {
            tokio::time::sleep(Duration::from_millis(if number > 0 { 50 } else { 0 })).await;
            stream.write_all(part.as_bytes()).await?;
            stream.flush().await?;
        }
        if script.ends_with(CLOSE) {
            return stream.shutdown().await;
        }
    }
}

impl Server {
    async fn start(tls: Option<TlsAcceptor>) -> Self {
        let (listener, (close, closed)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), mpsc::unbounded_channel());
        let port = listener.local_addr().unwrap().port();
        let server = Self { port, connections: Arc::default(), requests: Arc::default(), closed };
        let (connections, requests) = (Arc::clone(&server.connections), Arc::clone(&server.requests));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                connections.fetch_add(1, Ordering::SeqCst);
                let (tls, requests, close) = (tls.clone(), Arc::clone(&requests), close.clone());
                tokio::spawn(async move {
                    drop(match tls {
                        Some(tls) => async { reply(tls.accept(stream).await?, &requests).await }.await,
                        None => reply(stream, &requests).await,
                    });
                    close.send(())
                });
            }
        });
        server
    }

    async fn endpoint(&self, origin: &str, roots: Option<&[u8]>) -> Endpoint {
        let clients = HttpClients::new(Arc::new(Fetcher::new(roots).unwrap()));
        clients.to(format!("{origin}:{}/mcp", self.port).parse().unwrap(), HeaderMap::new()).await.unwrap()
    }

    /// Connections, and requests.
    fn counts(&self) -> (usize, usize) {
        (self.connections.load(Ordering::SeqCst), self.requests.load(Ordering::SeqCst))
    }

    async fn sees_a_close(&mut self) {
        tokio::time::timeout(Duration::from_secs(60), self.closed.recv()).await.unwrap();
        // A turn of the runtime, in which our side hears of it.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn plain() -> (Server, Endpoint) {
    let server = Server::start(None).await;
    let endpoint = server.endpoint("http://127.0.0.1", None).await;
    (server, endpoint)
}

async fn send(endpoint: &Endpoint, script: &str, state: &SendState) -> Result<Answer, Failure> {
    let body = Some(Outgoing::new(format!("{script}<end>").into(), state.clone()));
    endpoint.send(Request { method: Method::POST, headers: HeaderMap::new(), body }).await
}

async fn ask(endpoint: &Endpoint, script: &str) -> Result<String, Failure> {
    let mut body = send(endpoint, script, &SendState::default()).await?.into_body();
    Ok(String::from_utf8(net::read_up_to(&mut body, usize::MAX).await?).unwrap())
}

#[tokio::test]
async fn one_connection_serves_call_after_call_and_is_closed_when_idle() {
    let (mut server, endpoint) = plain().await;
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\ndo\r\n<pause>2\r\nne\r\n<pause>0\r\n\r\n";
    for script in
        [DONE, chunked, "HTTP/1.1 100 Continue\r\n\r\n<pause>HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone"]
    {
        assert_eq!(ask(&endpoint, script).await.unwrap(), "done");
    }
    for unread in ["HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n", DONE] {
        drop(send(&endpoint, unread, &SendState::default()).await.unwrap());
    }
    assert_eq!((ask(&endpoint, DONE).await.unwrap(), server.counts()), ("done".into(), (1, 6)));
    server.sees_a_close().await;
}

#[tokio::test]
async fn a_message_goes_to_a_new_connection_if_the_idle_one_has_ended_and_never_twice() {
    let (mut server, endpoint) = plain().await;
    ask(&endpoint, &format!("{DONE}{PAUSE}{CLOSE}")).await.unwrap();
    server.sees_a_close().await;
    assert_eq!((ask(&endpoint, DONE).await.unwrap(), server.counts()), ("done".into(), (2, 2)));

    let state = SendState::default();
    assert!(matches!(send(&endpoint, CLOSE, &state).await, Err(Failure::Broken { .. })));
    assert_eq!((server.counts(), state.withdraw()), ((2, 3), false));
    let cut_short = ask(&endpoint, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ndone<close>").await;
    assert!(matches!(cut_short, Err(Failure::Broken { .. })));
}

#[tokio::test]
async fn nothing_of_one_answer_reaches_the_next_caller() {
    let (mut server, endpoint) = plain().await;
    let theirs = "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsecret";
    let abandoned = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{PAUSE}{theirs}", theirs.len());
    drop(send(&endpoint, &abandoned, &SendState::default()).await.unwrap());
    assert_eq!(ask(&endpoint, DONE).await.unwrap(), "done");
    server.sees_a_close().await;

    for second_answer in [format!("{DONE}{theirs}"), format!("{DONE}{PAUSE}{theirs}{CLOSE}")] {
        assert_eq!(ask(&endpoint, &second_answer).await.unwrap(), "done");
        server.sees_a_close().await;
        assert_eq!(ask(&endpoint, DONE).await.unwrap(), "done");
    }
}

#[tokio::test]
async fn a_message_that_was_withdrawn_does_not_leave() {
    let ((server, endpoint), state) = (plain().await, SendState::default());
    assert!(state.withdraw() && send(&endpoint, DONE, &state).await.is_err());
    assert_eq!((ask(&endpoint, DONE).await.unwrap(), server.counts().1), ("done".into(), 1));
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate_for_that_very_name() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![identity.cert.der().clone()],
            PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into()),
        );
    let (server, root) = (Server::start(Some(Arc::new(config.unwrap()).into())).await, identity.cert.pem());
    for (origin, roots) in [("https://127.0.0.1", None), ("https://localhost", Some(root.as_bytes()))] {
        let refused = ask(&server.endpoint(origin, roots).await, DONE).await.unwrap_err();
        assert!(refused.precedes_work() && refused.in_full().contains("certificate"), "{}", refused.in_full());
    }
    let endpoint = server.endpoint("https://127.0.0.1", Some(root.as_bytes())).await;
    for _ in 0..2 {
        assert_eq!(ask(&endpoint, DONE).await.unwrap(), "done");
    }
    assert_eq!(server.counts(), (3, 2));
}

#[tokio::test]
async fn a_message_arrives_whole_although_it_was_accepted_before_it_was_read() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (server, message) = (Server::start(None).await, "x".repeat(32 << 20));
    let server = Server { port: listener.local_addr().unwrap().port(), ..server };
    let reader = tokio::spawn(async move {
        let (mut stream, mut read) = (listener.accept().await.unwrap().0, Vec::new());
        stream.read_buf(&mut read).await.unwrap();
        stream.write_all(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        while !read.ends_with(b"<end>") && stream.read_buf(&mut read).await.unwrap() > 0 {}
        read.ends_with(b"<end>")
    });
    assert_eq!(ask(&server.endpoint("http://127.0.0.1", None).await, &message).await.unwrap(), "");
    assert!(reader.await.unwrap());
}

#[tokio::test]
async fn a_connection_whose_answer_was_read_late_is_not_used_again() {
    let (server, endpoint) = plain().await;
    let answer = send(&endpoint, DONE, &SendState::default()).await.unwrap();
    tokio::time::sleep(pool::IDLE_TIMEOUT).await;
    drop(answer);
    assert_eq!((ask(&endpoint, DONE).await.unwrap(), server.counts()), ("done".into(), (2, 2)));
}

#[tokio::test]
async fn an_empty_body_may_be_labelled_gzip_and_a_head_has_a_limit() {
    let (_server, endpoint) = plain().await;
    for framing in ["Transfer-Encoding: chunked\r\n\r\n0", "Content-Length: 0"] {
        let empty = format!("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n{framing}\r\n\r\n");
        assert_eq!(ask(&endpoint, &empty).await.unwrap(), "");
    }
    let large = format!("HTTP/1.1 200 OK\r\nNote: {}\r\n\r\n", "x".repeat(400_000));
    assert!(ask(&endpoint, &large).await.unwrap_err().in_full().contains("128 KiB"));
}
