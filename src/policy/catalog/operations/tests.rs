use serde_json::{Map, json};

use super::*;
use crate::policy::{catalog_file, openapi};

/// Imports a document with these paths into a catalog with those routes, whose last needs approval. Gives the routes
/// afterwards, and how many are withheld.
fn import(routes: &[&str], paths: &[&str]) -> (Vec<String>, usize) {
    let entry = |(at, route): (usize, &&str)| {
        let needs =
            if at > 0 && at + 1 == routes.len() { "level = 'create', approval = true" } else { "level = 'read'" };
        format!("actions.get_{at} = {{ {needs}, route = 'GET {route}' }}\n")
    };
    let entries: String = routes.iter().enumerate().map(entry).collect();
    let mut catalog = catalog_file::parse("catalog.toml", entries.as_bytes()).unwrap();
    let item =
        |(at, path): (usize, &&str)| (path.to_string(), json!({ "get": { "operationId": format!("get_{at}") } }));
    let document = json!({ "openapi": "3.1.0", "paths": paths.iter().enumerate().map(item).collect::<Map<_, _>>() });
    let read = || openapi::read("api.json", document.to_string().as_bytes(), None).unwrap();

    let withheld = merge(&mut catalog, true, read()).withheld;
    assert_eq!(merge(&mut catalog.clone(), true, read()).changed, [""; 0], "{routes:?} to {paths:?}, again");
    let template = |at| catalog.actions[&format!("get_{at}")].route.as_ref().unwrap().template().to_owned();
    ((0..routes.len()).map(template).collect(), withheld)
}

#[test]
fn a_parameter_keeps_its_name_where_it_is_plainly_the_same() {
    for (old, new, kept) in [
        ("/users/{id}/posts/{post}", "/users/{user}/posts/{id}", "/users/{id}/posts/{post}"),
        ("/users/{id}/posts/{post}", "/v2/users/{user}/posts/{id}", "/v2/users/{id}/posts/{post}"),
        ("/repos/{owner}/{repo}", "/repos/{o}/{r}", "/repos/{owner}/{repo}"),
        ("/r/{a}/{b}/raw/{path...}", "/v2/r/{a}/{b}/raw/{file}", "/v2/r/{a}/{b}/raw/{path...}"),
        ("/{owner}/raw/{path...}", "/v2/{owner}/raw/{path}", "/v2/{owner}/raw/{path...}"),
        ("/users/{id}", "/people/{id}", "/people/{id}"),
        ("/users/{id}", "/orgs/{org}/users/{id}", "/orgs/{org}/users/{id}"),
        ("/users/{user}/orgs/{org}", "/orgs/{org}/users/{user}", "/orgs/{org}/users/{user}"),
    ] {
        assert_eq!(import(&[old], &[new]), (vec![kept.to_owned()], 0), "{old} to {new}");
    }
}

#[test]
fn a_name_that_may_stand_for_another_parameter_now_waits_for_review() {
    for (old, new) in [
        ("/a/{customer}/{store}", "/a/{store}/{customer}"),
        ("/a/{region}/{customer}/{store}", "/v2/a/{region}/{store}/{customer}"),
        ("/a/{customer}/b/{store}", "/a/{store}/b/{customer}"),
        ("/a/{id}/{child}", "/a/{parent}/{id}"),
        ("/users/{id}", "/orgs/{id}/users/{user}"),
        ("/users/{id}/posts/{sub}", "/posts/{id}/users/{sub}"),
    ] {
        assert_eq!(import(&[old], &[new]), (vec![new.to_owned()], 1), "{old} to {new}");
    }
}

#[test]
fn only_a_route_that_gains_the_requests_of_a_stricter_one_waits_for_review() {
    for (old, new, withheld) in [
        (["/{language}/home", "/admin/{page}"], ["/admin/secrets", "/admin/{page}"], 1),
        (["/{language}/home", "/admin/{page}"], ["/v2/{language}/home", "/v2/admin/{page}"], 0),
        (["/docs/public/index", "/docs/{space}/{page}"], ["/docs/{space}/index", "/docs/{space}/{page}"], 1),
        (["/health", "/{owner}/{repo}"], ["/api/health", "/api/{owner}/{repo}"], 0),
        (["/admin/help", "/admin/{page}"], ["/admin/manual", "/admin/{page}"], 0),
        (["/file/{name}", "/files/secrets"], ["/files/{name}", "/files/secrets"], 0),
    ] {
        assert_eq!(import(&old, &new).1, withheld, "{old:?} to {new:?}");
    }
}

#[test]
fn a_route_that_leaves_a_stricter_one_behind_waits_for_review() {
    assert_eq!(import(&["/files/{name}", "/files/export"], &["/v2/files/{name}"]).1, 1);
    assert_eq!(import(&["/files/{name}", "/export"], &["/v2/files/{name}"]).1, 0);
}
