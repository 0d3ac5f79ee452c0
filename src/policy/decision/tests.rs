use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::TestRunner;
use proptest::{bool, option};

use super::*;
use crate::policy::blocklist::Blocked;
use crate::policy::catalog::{Action, DeclaredScope, UnknownActions};
use crate::policy::{catalog_file, seeded};

const NOW: Time = Time::from_seconds(1_000);
const HERE: &str = "https://example.com/mcp";
const ELSEWHERE: &str = "https://example.com/mcp/other";
const ORDINARY: [&str; 3] = ["list_media", "render_film", "close_studio"];
const BLOCKED_BY_NAME: [&str; 2] = ["deleteAccount", "studio/create_api_key"];

#[derive(Clone, Debug)]
struct Call {
    revoked: bool,
    held: bool,
    expires_at: Option<Time>,
    audience: &'static str,
    paused: bool,
    owner_paused: bool,
    owner_disabled: bool,
    access: Access,
    given: Authority,
    catalog: Catalog,
    name: &'static str,
    cost: Option<i64>,
}

impl Call {
    fn admit(&self) -> Result<Admitted, Denial> {
        let facts = Facts {
            revoked: self.revoked,
            held: self.held,
            expires_at: self.expires_at,
            audience: self.audience,
            given: &self.given,
            resource: HERE,
            resource_paused: self.paused,
            lacks_binding: false,
            catalog: &self.catalog,
            owner_disabled: self.owner_disabled,
            owner_pause: self.owner_paused.then_some(Pause::NoSignIn),
            owner_access: &self.access,
            missing_connection: None,
        };
        admit(&facts, NOW)
    }

    fn decide(&self) -> Result<Permit, Denial> {
        permit(&self.admit()?, &self.catalog, self.name, self.cost)
    }

    fn action(&mut self) -> &mut Action {
        self.catalog.actions.get_mut(self.name).unwrap()
    }
}

fn permit(admitted: &Admitted, catalog: &Catalog, action: &str, cost: Option<i64>) -> Result<Permit, Denial> {
    admitted.permit(catalog, Request { action, arguments: None, cost }, &mut Trace::default())
}

#[test]
fn denials_come_in_their_order() {
    let no_toolsets = Toolsets::Only([].into());
    let disabled = Action { disabled: true, ..Action::at(Level::Create) };
    // Wrong in every way. Each step sees one denial and mends its cause.
    let mut call = Call {
        revoked: true,
        held: true,
        expires_at: Some(NOW),
        audience: ELSEWHERE,
        paused: true,
        owner_paused: true,
        owner_disabled: true,
        access: Access::up_to(None),
        given: Authority::of(Level::Read.into(), no_toolsets.clone()),
        catalog: Catalog {
            unknown_actions: UnknownActions::Deny,
            actions: [("render_film".into(), disabled)].into(),
            ..Catalog::unlisted()
        },
        name: "delete_account",
        cost: None,
    };
    let too_low = Denial::InsufficientScope { held: Level::Read.into(), needed: Level::Create.into() };
    type Mend = fn(&mut Call);
    let steps: [(Denial, Mend); 15] = [
        (Denial::Revoked, |call| call.revoked = false),
        (Denial::Expired, |call| call.expires_at = Some(Time::from_millis(NOW.millis() + 1))),
        (Denial::WrongAudience, |call| call.audience = HERE),
        (Denial::ResourcePaused, |call| call.paused = false),
        (Denial::OwnerDisabled, |call| call.owner_disabled = false),
        (Denial::OwnerPaused(Pause::NoSignIn), |call| call.owner_paused = false),
        (Denial::NoAccess, |call| call.access.level = Some(Level::Read)),
        (Denial::Held, |call| call.held = false),
        (Denial::Blocked(Blocked::AccountDelete), |call| call.name = "list_media"),
        (Denial::UnknownAction, |call| {
            call.name = "render_film";
            call.action().blocked = Some(Blocked::BillingPay);
        }),
        (Denial::Blocked(Blocked::BillingPay), |call| call.action().blocked = None),
        (Denial::DisabledAction, |call| call.action().disabled = false),
        (Denial::AboveOwnersAccess { needed: Level::Create.into() }, |call| call.access.level = Some(Level::Create)),
        (too_low, |call| call.given.scope.level = Level::Create),
        (Denial::OutsideToolsets(no_toolsets), |call| call.given.toolsets = Toolsets::All),
    ];
    for (denial, mend) in steps {
        assert_eq!(call.decide(), Err(denial));
        mend(&mut call);
    }
    assert_eq!(call.decide().unwrap().level, Level::Create);
}

const LIBRARY: &str = r#"
    unknown_actions = "create"
    actions.view = { level = "read", toolset = "image", page = "ui://studio/view" }
    actions.draw = { level = "create", toolset = "image", page = "ui://studio/draw" }
    actions.cut = { level = "read", toolset = "film", page = "ui://studio/cut" }
    resources."file:///images/".toolset = "image"
    resources."file:///images/stills".toolset = "film"
    resources."file:///images/drafts/".toolset = "film"
    resources."notes://image".toolset = "image"
    prompts.caption.toolset = "image"
    prompts.storyboard.toolset = "film"
"#;

fn only(name: &str) -> Toolsets {
    Toolsets::Only([name.to_owned()].into())
}

fn reader(given: Toolsets, owners: Toolsets) -> (Admitted, Catalog) {
    let catalog = catalog_file::parse("library", LIBRARY.as_bytes()).unwrap();
    let given = Authority::of(Level::Read.into(), given);
    (
        Admitted::within(&given, &Access { toolsets: owners, ..Access::up_to(Some(Level::Create)) }, &catalog).unwrap(),
        catalog,
    )
}

#[test]
fn a_limited_credential_reads_only_what_is_in_its_toolsets() {
    let ((limited, catalog), (whole, _)) = (reader(only("image"), Toolsets::All), reader(Toolsets::All, Toolsets::All));
    let inside = "file:///images/a.png file:///images/my%20caf%C3%A9..png file:///images/{name} file:///images/100%25
        file:///images/stillsome notes://image notes://image/7 notes://image?page=2 ui://studio/view";
    for uri in inside.split_whitespace() {
        assert!(limited.permit_resource(&catalog, uri).is_ok(), "{uri}");
    }
    let outside = r"file:///films/a file:///images file:///{path} FILE:///images/a notes://image-private notes://image@x
        ui://studio/cut ui://studio/draw ui://studio/view/more file:///images/stills/a file:///images/%73tills/a
        file:///images/STILLS/a file:///images/./stills/a file:///images//stills/a file:///images/stills%2Fa
        file:///images/../a file:///images/.. file:///images/%2e%2E/a file:///images/..%2fa file:///images/%252e%252e/a
        file:///images/.. file:///images/..%5Ca file:///images/..;/a file:///images/..%20/a file:///images/.%09./a
        file:///images/%c0%ae%c0%ae/a file:///images/．．/a file:///images/%u002e%u002e/a file:///images/%2Fetc/passwd
        file:///images/a%00 notes://image?path=../a file:///images/stills./a file:///images/stills;x/a
        file:///images/stills%20 file:///images/stills.?a file:///images/drafts file:///images/drafts?a";
    for uri in outside.split_whitespace().chain(["file:///images/stills "]) {
        assert_eq!(limited.permit_resource(&catalog, uri), Err(Denial::OutsideToolsets(only("image"))), "{uri}");
        assert!(whole.permit_resource(&catalog, uri).is_ok(), "{uri}");
    }
    for (name, is_inside) in [("caption", true), ("Caption", false), ("storyboard", false), ("other", false)] {
        assert_eq!(limited.offers_prompt(&catalog, name).is_ok(), is_inside, "{name}");
        assert!(whole.offers_prompt(&catalog, name).is_ok());
    }
}

#[test]
fn a_refusal_that_no_other_credential_would_mend_names_the_owner() {
    let (admitted, catalog) = reader(Toolsets::All, only("image"));
    let refusal = Err(Denial::OutsideOwnersToolsets(only("image")));
    assert_eq!(permit(&admitted, &catalog, "cut", None), refusal);
    assert_eq!(admitted.offers_prompt(&catalog, "storyboard"), refusal);
    assert_eq!(admitted.permit_resource(&catalog, "file:///films/a"), refusal);
}

#[test]
fn a_stored_entry_that_disables_a_method_holds() {
    let (admitted, mut catalog) = reader(Toolsets::All, Toolsets::All);
    let disabled = Action { disabled: true, ..Action::at(Level::Create) };
    catalog.actions.extend(["resources/read", "prompts/get"].map(|name| (name.into(), disabled.clone())));
    assert_eq!(admitted.permit_resource(&catalog, "file:///a"), Err(Denial::DisabledAction));
    assert_eq!(admitted.offers_prompt(&catalog, "caption"), Err(Denial::DisabledAction));
}

fn level() -> impl Strategy<Value = Level> {
    select(&[Level::Read, Level::Create][..])
}

fn toolsets() -> impl Strategy<Value = Toolsets> {
    let only = subsequence(vec!["image".to_owned(), "film".to_owned()], 0..=2);
    option::weighted(0.3, only)
        .prop_map(|names| names.map_or(Toolsets::All, |names| Toolsets::Only(names.into_iter().collect())))
}

fn any_name() -> impl Strategy<Value = &'static str> {
    select([&ORDINARY[..], &BLOCKED_BY_NAME[..]].concat())
}

// Also actions that `validate` would refuse: the decision must not lean on it.
prop_compose! {
    fn action()(
        level in level(),
        toolset in option::of("image|film"),
        scope in option::weighted(0.2, "publish|undeclared"),
        price in option::weighted(0.3, -1..3_i64),
        disabled in bool::weighted(0.1),
        blocked in option::weighted(0.2, select(&Blocked::ALL[..])),
    ) -> Action {
        Action { toolset, scope, price, disabled, blocked, ..Action::at(level) }
    }
}

prop_compose! {
    fn catalog()(
        unknown_actions in select(&[UnknownActions::Deny, UnknownActions::Create][..]),
        publish in level(),
        actions in prop::collection::vec((any_name().prop_map(String::from), action()), 0..12),
    ) -> Catalog {
        let declared = DeclaredScope { level: publish, description: String::new() };
        Catalog { unknown_actions, scopes: [("publish".into(), declared)].into(), actions: actions.into_iter().collect(), ..Catalog::unlisted() }
    }
}

prop_compose! {
    fn call()(
        [revoked, held, expired, elsewhere, paused, owner_disabled, owner_paused] in prop::array::uniform7(bool::weighted(0.05)),
        access in (option::weighted(0.9, level()), toolsets()),
        scope in "(read|create)( publish)?( undeclared)?",
        toolsets in toolsets(),
        catalog in catalog(),
        name in any_name(),
        cost in option::weighted(0.3, -1..3_i64),
    ) -> Call {
        Call {
            revoked,
            held,
            expires_at: expired.then_some(NOW),
            audience: if elsewhere { ELSEWHERE } else { HERE },
            paused,
            owner_paused,
            owner_disabled,
            access: Access { toolsets: access.1, ..Access::up_to(access.0) },
            given: Authority::of(Scope::parse(&scope), toolsets),
            catalog,
            name,
            cost,
        }
    }
}

/// The first promise that allowing the call would break, worked out apart from the decision.
fn objection(call: &Call) -> Option<&'static str> {
    let listed = call.catalog.actions.get(call.name);
    let may_create = call.given.scope.level == Level::Create && call.access.level == Some(Level::Create);
    let price = call.cost.or(listed.and_then(|action| action.price));
    let toolset = listed.and_then(|action| action.toolset.as_ref());
    let outside =
        |toolsets: &Toolsets| toolsets.names().is_some_and(|names| !toolset.is_some_and(|name| names.contains(name)));
    let lacks = |scope: &String| {
        let declared = call.catalog.scopes.get(scope);
        !call.given.scope.extras.contains(scope)
            || !declared.is_some_and(|declared| may_create || declared.level == Level::Read)
    };
    [
        (call.revoked || call.expires_at.is_some(), "not live"),
        (call.audience != HERE, "another resource"),
        (
            call.held || call.paused || call.owner_disabled || call.owner_paused || call.access.level.is_none(),
            "no access",
        ),
        (BLOCKED_BY_NAME.contains(&call.name), "blocked by name"),
        (listed.is_some_and(|action| action.blocked.is_some()), "blocked by catalog"),
        (listed.map_or(call.catalog.unknown_actions == UnknownActions::Deny, |action| action.disabled), "not offered"),
        (!may_create && listed.is_none_or(|action| action.level == Level::Create), "read creates"),
        (!may_create && price.is_some_and(|amount| amount > 0), "read spends"),
        (listed.and_then(|action| action.scope.as_ref()).is_some_and(lacks), "scope missing"),
        (outside(&call.given.toolsets) || outside(&call.access.toolsets), "outside toolsets"),
    ]
    .into_iter()
    .find_map(|(broken, promise)| broken.then_some(promise))
}

#[test]
fn a_call_is_allowed_exactly_when_it_breaks_no_promise() {
    let seen = RefCell::new(BTreeMap::new());
    let outcome = TestRunner::new(seeded(5_000)).run(&call(), |call| {
        let (decision, objection) = (call.decide(), objection(&call));
        prop_assert_eq!(decision.is_ok(), objection.is_none(), "{:?}, {:?}", objection, decision);
        let kind = objection.or(decision.ok().map(|permit| permit.level.as_str()));
        *seen.borrow_mut().entry(kind).or_insert(0) += 1;
        Ok(())
    });
    outcome.unwrap();
    // Ten objections, and allowed calls at both levels: the generator reaches each.
    let seen = seen.into_inner();
    assert!(seen.len() == 12 && seen.values().all(|count| *count >= 25), "{seen:?}");
}

proptest! {
    #![proptest_config(seeded(1_000))]

    #[test]
    fn narrowing_never_allows_more(call in call(), level in level(), toolsets in toolsets()) {
        if let Ok(admitted) = call.admit() {
            let narrowed = admitted.narrowed(level, &toolsets, &call.catalog);
            if let Ok(permit) = permit(&narrowed, &call.catalog, call.name, call.cost) {
                prop_assert!(permit.level <= level);
                prop_assert_eq!(call.decide(), Ok(permit));
            }
        }
    }

    #[test]
    fn the_preview_is_what_would_be_allowed(mut call in call()) {
        call.cost = None;
        if call.admit().is_ok() && call.catalog.actions.contains_key(call.name) {
            let shown = preview(&call.given, &call.access, &call.catalog).contains(&call.name);
            prop_assert_eq!(shown, objection(&call).is_none());
        }
    }
}
