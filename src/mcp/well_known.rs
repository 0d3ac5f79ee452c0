//! Where a client looks for a server's metadata (RFC 9728) and for its issuer's (RFC 8414), in MCP's order.

use url::Url;

const RESOURCE_PATH: &str = "/.well-known/oauth-protected-resource";
const ISSUER_PATH: &str = "/.well-known/oauth-authorization-server";
const OPENID_PATH: &str = "/.well-known/openid-configuration";

pub fn of_resource(url: &Url) -> Vec<Url> {
    places(url, [around_path(url, RESOURCE_PATH, ""), RESOURCE_PATH.into()])
}

pub fn of_issuer(url: &Url) -> Vec<Url> {
    places(
        url,
        [around_path(url, ISSUER_PATH, ""), around_path(url, OPENID_PATH, ""), around_path(url, "", OPENID_PATH)],
    )
}

fn around_path(url: &Url, before: &str, after: &str) -> String {
    format!("{before}{}{after}", url.path().trim_end_matches('/'))
}

fn places(url: &Url, paths: impl IntoIterator<Item = String>) -> Vec<Url> {
    let with_path = |path: String| {
        let mut url = url.clone();
        url.set_path(&path);
        url.set_query(None);
        url
    };
    let mut places: Vec<Url> = paths.into_iter().map(with_path).collect();
    places.dedup();
    places
}
