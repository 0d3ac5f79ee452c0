use std::cell::Cell;
use std::path::{Component, Path};

use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;
use serde_json::json;
use url::Url;

use super::Outcome::{Fails, Holds, Unclear};
use super::*;
use crate::policy::seeded;

fn rule(json: Value) -> Rule {
    serde_json::from_value(json).unwrap()
}

fn judged(rule: &Rule, name: &str, arguments: &str) -> Outcome {
    rule.judge(name, &Arguments::read(serde_json::from_str(arguments).unwrap()))
}

fn of_text(rule: &Rule, text: &str) -> Outcome {
    judged(rule, "a", &json!({ "a": text }).to_string())
}

/// Each of `values` is JSON.
#[track_caller]
fn assert_values(tests: Value, expected: Outcome, values: &str) {
    for value in values.split_whitespace() {
        assert_eq!(judged(&rule(tests.clone()), "a", &format!(r#"{{"a":{value}}}"#)), expected, "{value}");
    }
}

#[track_caller]
fn assert_texts(tests: Value, holding: &str, refused: &str) {
    let rule = rule(tests);
    for (lines, holds) in [(holding, true), (refused, false)] {
        for text in lines.split(" · ").flat_map(str::lines).map(str::trim).filter(|text| !text.is_empty()) {
            assert_eq!(of_text(&rule, text) == Holds, holds, "{text}");
        }
    }
}

#[test]
fn a_value_must_be_one_of_the_listed_exactly() {
    let tests = || json!({ "one_of": ["get", "list"] });
    assert_values(tests(), Holds, r#""get" "\u0067et" ["get","list"]"#);
    assert_values(tests(), Fails, r#""delete" "" ["a","b"]"#);
    assert_values(
        tests(),
        Unclear,
        r#""GET" "get\u0020" "g\u200bet" "get,delete" "\ud800" 1 null {} [] [["get"]] ["get","a"]"#,
    );
    assert_values(json!({ "one_of": [1, true] }), Holds, "1 1.0 true");
    assert_values(json!({ "one_of": [1] }), Unclear, r#""1" true"#);
}

#[test]
fn a_number_holds_only_if_every_reader_finds_it_in_range() {
    let tests = || json!({ "min": 0, "max": 3 });
    assert_values(tests(), Holds, "0 -0 3 3.0 0.3e1 2.999 [1,2]");
    assert_values(tests(), Fails, "4 -1 3.001 1e3");
    assert_values(tests(), Unclear, r#""2" true null 3.0000000000000000001 -1e-999 1e999 18446744073709551617 [1,4]"#);
}

#[test]
fn a_missing_argument_fails_unless_it_is_optional_or_has_to_be_absent() {
    for (tests, missing, given) in [
        (json!({ "max": 3 }), Fails, Fails),
        (json!({ "max": 3, "optional": true }), Holds, Fails),
        (json!({ "absent": true }), Holds, Fails),
    ] {
        let rule = rule(tests);
        assert_eq!([judged(&rule, "a", "{}"), judged(&rule, "a", r#"{"a":4}"#)], [missing, given]);
        assert_eq!(judged(&rule, "a", "[]"), Unclear);
    }
}

#[test]
fn a_second_spelling_of_the_name_is_never_passed_over() {
    let optional = rule(json!({ "max": 3, "optional": true }));
    for arguments in [
        r#"{"page_size":1,"page_size":9}"#,
        r#"{"page_size":1,"PAGE_SIZE":9}"#,
        r#"{"pageSize":9}"#,
        r#"{"page_ſize":9}"#,
        r#"{"page_size":1,"page\u005fsize":9}"#,
    ] {
        assert_eq!(judged(&optional, "page_size", arguments), Unclear, "{arguments}");
    }
    for (arguments, expected) in [
        (r#"{"options":{"copies":3}}"#, Holds),
        (r#"{"options":{}}"#, Holds),
        (r#"{"options":[{"copies":1},{"copies":2}]}"#, Holds),
        (r#"{"options":{"copies":4}}"#, Fails),
        (r#"{"options.copies":4}"#, Unclear),
        (r#"{"options[copies]":4}"#, Unclear),
        (r#"{"options":{"Copies":4}}"#, Unclear),
        (r#"{"options":"{\"copies\":4}"}"#, Unclear),
    ] {
        assert_eq!(judged(&optional, "options.copies", arguments), expected, "{arguments}");
    }
}

#[test]
fn a_pattern_is_for_the_whole_value() {
    assert_texts(json!({ "matches": "a|b+" }), "a · bbb", "ab · xa · bx");
    assert_ne!(of_text(&rule(json!({ "matches": "a" })), "a\n"), Holds);
    let dropping = rule(json!({ "matches": "drop .*" }));
    assert_eq!(of_text(&dropping, "select 1\n\tfrom t"), Fails);
    for query in ["DROP\ttable t", "select 1;\n drop table t", "dr\u{200B}op table t"] {
        assert_eq!(of_text(&dropping, query), Unclear, "{query}");
    }
}

#[test]
fn a_path_holds_only_if_no_reader_leaves_the_folder() {
    let inside =
        "/srv/docs · /srv/docs/ · /srv/docs/a.md · /srv/docs/Mein Büro/a, b.md · /srv/docs/.env · /srv/docs/a..b
        /srv/docs/100%.txt · /srv/docs/[id].tsx · /srv/docs/Q1: plan (2).md · /srv/docs/Q1 ~ Q2.md · /srv/docs/Wait… what.md";
    let outside = r"/srv/docs-old/a · /srv/docs/../a · /srv/docs/.. · /srv/docs/%2e%2e/a · /srv/docs/%252e%252e/a
        /srv/docs/..\a · /srv/docs/．．/a · /srv/docs/a/../../b · /SRV/docs/a · srv/docs/a · //srv/docs/a · ~/a
        /srv/docs/{.,.}./a · /srv/docs/$(id) · /srv/docs/a,/etc/passwd · /srv/docs/.?/a · /srv/docs/..;/a
        /srv/docs/‥/a · /srv/docs/a ~root/b";
    assert_texts(json!({ "under": "/srv/docs" }), inside, outside);
    assert_texts(
        json!({ "under": "C:/docs" }),
        r"C:\docs\a.md · C:/docs/a.md",
        r"C:\docs\..\a · C:\docs\.. \a · D:\docs\a",
    );
    assert_texts(json!({ "under": "drafts" }), "drafts/a.md", "/drafts/a.md · drafts/../a · ../drafts/a");
    assert_ne!(of_text(&rule(json!({ "under": "/srv/docs" })), "/srv/docs/a\0"), Holds);
}

/// A case that tightens must not be dodged by another spelling of its folder.
#[test]
fn a_path_surely_fails_only_if_no_reader_reaches_the_folder() {
    let secret = rule(json!({ "under": "/srv/secret" }));
    for path in ["/srv/docs/a", "/etc/passwd"] {
        assert_eq!(of_text(&secret, path), Fails, "{path}");
    }
    for path in
        ["/srv/docs/../secret/a", "/srv/SECRET/a", "/srv//secret", "secret/a", "/srv/%73ecret", "/srv", "/srv/s*/a"]
    {
        assert_eq!(of_text(&secret, path), Unclear, "{path}");
    }
}

#[test]
fn an_address_or_url_holds_only_if_every_parser_finds_the_domain() {
    let inside = "a@example.com · A.b+c@EXAMPLE.com · a@example.com, b@example.com · a@mail.example.org
        https://example.com · http://example.com:8080/a?b=c#d · https://www.example.org/a,b
        https://example.com/@scope/a.js · Jörg Groß <a@example.com>, b@example.com";
    let outside = r#"a@example.net · a@example.com.example.net · a@notexample.com · a@sub.example.com · a@example.org
        a@example.com, b@example.net · a@example.net@example.com · "a@example.net"@example.com · a%example.net@example.com
        a@example.com <b@example.net> · example.com · https://example.com@example.net · https://example.net\@example.com
        https://example.net#@example.com · https://example.com.example.net · https://example.net/example.com
        //example.com · file://example.com/etc/passwd · https://exаmple.com · https://example.com:x · example.net/a@example.com
        https://example.com/@example.net · b@example.net <a@example.com> · A <b@example.net> <a@example.com>"#;
    assert_texts(json!({ "domains": ["example.com", "*.example.org"] }), inside, outside);
    assert_ne!(of_text(&rule(json!({ "domains": ["example.com"] })), "a@example.com\r\nBcc: b@example.net"), Holds);
}

/// Tries texts made of `parts`, and insists that enough of them hold for the property to mean something.
fn whatever_holds(tests: Value, starts: &'static [&str], parts: &'static [&str], property: impl Fn(&str) -> bool) {
    let (rule, held) = (rule(tests), Cell::new(0));
    let texts = (select(starts), prop::collection::vec(select(parts), 0..6));
    let outcome = TestRunner::new(seeded(20_000)).run(&texts, |(start, parts)| {
        let text = start.to_owned() + &parts.concat();
        if of_text(&rule, &text) == Holds {
            held.set(held.get() + 1);
            prop_assert!(property(&text), "{text:?}");
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(held.get() > 500, "{}", held.get());
}

#[test]
fn no_path_passes_and_then_leads_elsewhere() {
    const PARTS: &[&str] =
        &["/", "/", "\\", ".", "..", "a", "%2e", "%2f", "%5c", "%25", "2e", " ", "\t", "?", "#", ";", "\0", "é", "%00"];
    let is_inside = |path: &str| {
        let mut names = Vec::new();
        for part in Path::new(&path.replace('\\', "/")).components() {
            match part {
                Component::ParentDir => drop(names.pop()),
                Component::Normal(name) => names.push(name.to_str().unwrap().to_owned()),
                _ => {}
            }
        }
        names.join("/").split('/').take(2).eq(["srv", "docs"])
    };
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    whatever_holds(json!({ "under": "/srv/docs" }), &["/srv/docs", "/srv/docs/", "/srv/"], PARTS, |path| {
        let as_url = Url::parse("https://example.com").unwrap().join(path).unwrap();
        let until_nul = decoded(path).split('\0').next().unwrap().to_owned();
        [path, &decoded(path), &decoded(&decoded(path)), &decoded(as_url.path()), &until_nul].into_iter().all(is_inside)
    });
}

#[test]
fn no_url_passes_and_then_has_another_host() {
    const PARTS: &[&str] = &[
        "example.com",
        "example.net",
        "/",
        "/",
        "\\",
        "@",
        ":",
        "80",
        ".",
        "#",
        "?",
        "%2e",
        "%40",
        "\t",
        " ",
        "。",
        "[",
        ";",
    ];
    const STARTS: &[&str] = &["https://example.com", "https://example.com", "https://", "https:", "http://example.net"];
    whatever_holds(json!({ "domains": ["example.com"] }), STARTS, PARTS, |url| {
        let strict = url.parse::<http::Uri>().ok();
        Url::parse(url).is_ok_and(|url| url.host_str() == Some("example.com"))
            && strict.is_none_or(|uri| uri.host() == Some("example.com"))
    });
}

#[test]
fn a_credential_is_tied_to_the_values_as_people_type_them() {
    let only = Only::parse([" repo = \"acme/site\" ", "", "repo=acme/docs", "page=7"]).unwrap();
    assert_eq!(only.to_string(), r#"page is "7" and repo is "acme/docs" or "acme/site""#);
    let broken = |json: &str| only.broken_by(&Arguments::read(serde_json::from_str(json).unwrap())).map(str::to_owned);
    assert_eq!(broken(r#"{"repo":"acme/site","page":7}"#), None);
    assert_eq!(broken(r#"{"repo":["acme/site","acme/docs"],"page":"7"}"#), None);
    for repo in [r#""acme/shop""#, "[]", "null", r#"["acme/site","x"]"#, r#""acme/site","Repo":"x""#] {
        assert_eq!(broken(&format!(r#"{{"page":7,"repo":{repo}}}"#)).as_deref(), Some("repo"), "{repo}");
    }
    assert!(Only::parse(["None"]).unwrap().is_empty());
    for pairs in [&["repo"][..], &["repo="], &["=a"], &["none", "repo=a"]] {
        assert!(Only::parse(pairs.iter().copied()).is_err(), "{pairs:?}");
    }
}
