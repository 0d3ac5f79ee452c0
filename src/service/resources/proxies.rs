//! The files of deploy/forward-auth, filled in for one resource.

use url::{Position, Url};

use super::Snippet;
use crate::service::model::Resource;

const NGINX: &str = include_str!("../../../deploy/forward-auth/nginx.conf");
const CADDY: &str = include_str!("../../../deploy/forward-auth/Caddyfile");
const TRAEFIK: &str = include_str!("../../../deploy/forward-auth/traefik.yaml");
const SECRET: &str = "THE_RESOURCE_SECRET";

/// Without `secret`, its place is marked. There are none for an address that a proxy's file could not hold.
pub fn for_resource(issuer: &str, resource: &Resource, secret: Option<&str>) -> Vec<Snippet> {
    let is_plain = |url: &Url| authority(url).bytes().all(|c| c.is_ascii_alphanumeric() || b".-_:[]".contains(&c));
    let [Some(issuer), Some(api)] = [issuer, &resource.uri].map(|text| Url::parse(text).ok().filter(is_plain)) else {
        return Vec::new();
    };
    let is_secure = |url: &Url| url.scheme() == "https";
    let port = |url: &Url| url.port_or_known_default().unwrap_or_default();
    // A plain address is on loopback, and the API cannot have the port that the proxy takes.
    let (listen, backend) = match is_secure(&api) {
        true => (format!("listen {} ssl;", port(&api)), "127.0.0.1:8000"),
        false => (
            format!("listen {}:{};", host(&api), port(&api)),
            if port(&api) == 8000 { "127.0.0.1:8001" } else { "127.0.0.1:8000" },
        ),
    };
    let fill = |file: &str| {
        let is_kept = |line: &&str| match line.trim() {
            line if line.starts_with("ssl_certificate") || line == "tls: {}" => is_secure(&api),
            line if line.starts_with("#proxy_ssl") => is_secure(&issuer),
            line => !line.starts_with("# If valetkey is reached"),
        };
        let values = [
            ("127.0.0.1:8000", backend.to_owned()),
            ("server 127.0.0.1:8780", format!("server {}:{}", host(&issuer), port(&issuer))),
            ("http://127.0.0.1:8780", issuer.origin().ascii_serialization()),
            ("127.0.0.1:8780", authority(&issuer).to_owned()),
            ("http://example-api", format!("{}://{}", issuer.scheme(), label(resource))),
            ("example-api", label(resource)),
            ("auth.example.com", host(&issuer).to_owned()),
            ("listen 443 ssl;", listen.clone()),
            ("https://api.example.com", api.origin().ascii_serialization()),
            ("api.example.com", host(&api).to_owned()),
            (SECRET, secret.unwrap_or(SECRET).to_owned()),
        ];
        file.lines().filter(is_kept).map(|line| replaced(line, &values)).collect::<Vec<_>>().join("\n")
    };
    [("nginx", NGINX), ("Caddy", CADDY), ("Traefik", TRAEFIK)]
        .map(|(title, file)| Snippet { title, text: fill(file) })
        .into()
}

/// No line has two things to fill in, so a value is never taken for another mark.
fn replaced(line: &str, values: &[(&str, String)]) -> String {
    let line = line.replace("#proxy_ssl", "proxy_ssl");
    values.iter().find(|(mark, _)| line.contains(mark)).map_or(line.clone(), |(mark, value)| line.replace(mark, value))
}

fn label(resource: &Resource) -> String {
    resource.name.replace('.', "-")
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default()
}

fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}
