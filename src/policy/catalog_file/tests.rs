use proptest::prelude::*;

use super::*;
use crate::policy::blocklist::Blocked;
use crate::policy::catalog::{DeclaredScope, Hint, MAX_ACTIONS, Member};
use crate::policy::scope::Level;
use crate::policy::seeded;

const STUDIO: &str = r#"unknown_actions = "create"

[scopes."films:publish"]
level = "create"
description = "Publish \"films\""

[actions.close_studio]
blocked = "account.delete"

[actions."media.list"]
level = "read"
toolset = "image"
rate = 12

[actions.render_film]
level = "create"
scope = "films:publish"
price = 40
approval = true
disabled = true
page = "ui://studio/film"
hint = "destructive"
awaits_review = true

[resources."file:///srv/images/"]
toolset = "image"

[prompts.storyboard]
toolset = "film"
"#;

fn read(text: &str) -> Result<Catalog, String> {
    Ok(parse("studio.toml", text.as_bytes())?)
}

fn with_action(name: &str, action: Action) -> Catalog {
    Catalog { actions: [(name.to_owned(), action)].into(), ..Catalog::unlisted() }
}

#[test]
fn every_key_is_read_and_written_back() {
    let scope = DeclaredScope { level: Level::Create, description: "Publish \"films\"".into() };
    let close = Action { blocked: Some(Blocked::AccountDelete), ..Action::at(Level::Create) };
    let list = Action { toolset: Some("image".into()), rate: Some(12), ..Action::at(Level::Read) };
    let film = Action {
        scope: Some("films:publish".into()),
        price: Some(40),
        approval: true,
        disabled: true,
        awaits_review: true,
        hint: Some(Hint::Destructive),
        page: Some("ui://studio/film".into()),
        ..Action::at(Level::Create)
    };
    let expected = Catalog {
        unknown_actions: UnknownActions::Create,
        scopes: [("films:publish".into(), scope)].into(),
        actions: [("close_studio".into(), close), ("media.list".into(), list), ("render_film".into(), film)].into(),
        resources: [("file:///srv/images/".into(), Member { toolset: Some("image".into()), ..Member::default() })]
            .into(),
        prompts: [("storyboard".into(), Member { toolset: Some("film".into()), ..Member::default() })].into(),
        ..Catalog::unlisted()
    };
    assert_eq!(render(&expected), STUDIO);
    assert_eq!(read(STUDIO), Ok(expected));
}

#[test]
fn what_is_left_out_fails_closed() {
    let catalog = read("[actions.delete_customer]\ndisabled = true\n[actions.deleteAccount]").unwrap();
    assert_eq!(catalog.unknown_actions, UnknownActions::Deny);
    assert_eq!(catalog.actions["delete_customer"].level, Level::Create);
    assert_eq!(catalog.actions["deleteAccount"].blocked, Some(Blocked::AccountDelete));
    let nothing = "unknown_actions = \"deny\"\n";
    assert_eq!(render(&read(nothing).unwrap()), nothing);
    assert!(read("\n# no actions\n").unwrap_err().contains("is empty"));
}

#[test]
fn a_file_as_people_save_it_reads_the_same() {
    let untidy = STUDIO
        .replace("\"read\"", "' READ '")
        .replace("\"create\"", "\"Create \" # a comment")
        .replace("\"image\"", "\" Image\"")
        .replace("account.delete", "Account.Delete")
        .replace("40", "+4_0")
        .replace('\n', "\r\n");
    assert_eq!(read(&format!("\u{FEFF}{untidy}")).unwrap(), read(STUDIO).unwrap());
    let bad = "\n[actions.a]\nlevel = 'write'\n";
    assert_eq!(read(&format!("\u{FEFF}{}", bad.replace('\n', "\r\n"))), read(bad));
}

#[test]
fn other_encodings_are_named() {
    for text in [STUDIO.to_owned(), format!("\u{FEFF}{STUDIO}")] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
            assert!(parse("a", &bytes).unwrap_err().contains("is UTF-16"));
        }
    }
    assert!(parse("a", b"\n# caf\xE9").unwrap_err().starts_with("a, line 2: the text is not UTF-8"));
}

#[test]
fn rules_and_cases_read_back_as_they_are_written() {
    let file = r#"follow_upstream = true

[actions.mail]
level = "create"
standing_approval = false
[actions.mail.arguments]
bcc = { absent = true }
"options.copies" = { min = 0.5, max = 3, optional = true }
path = { under = "/srv/docs", matches = "[a-z/]+\\.md" }
to = { domains = ["example.com", "*.example.org"] }
[[actions.mail.cases]]
when = { method = { one_of = ["get", 7, true] } }
level = "read"
[[actions.mail.cases]]
when = { method = { one_of = ["send"] } }
approval = true
price = 2

[resources."*"]
disabled = true

[prompts.caption]
level = "create"
[prompts.caption.arguments]
tone = { one_of = ["kind"] }
"#;
    assert_eq!(render(&read(file).unwrap()), file);
    let typed = file
        .replace("/srv/docs", "/srv/docs/")
        .replace("\"example.com", "\"@Example.COM")
        .replace("[\"send\"]", "'send'");
    assert_eq!(read(&typed), read(file));
}

#[test]
fn a_refusal_names_file_line_key_and_reason() {
    // The text, with `;` for a line break | line and key | reason
    let rows = r#"unknown_actions = 'read' | 1, unknown_actions | never read
        unknown_actions = 'allow' | 1, unknown_actions | neither
        ;[action.a] | 2, action | unknown key
        [[actions]] | 1, actions | [actions.NAME]
        [actions];a = 'read' | 2, actions.a | [actions.NAME]
        ;[actions.a];rate = 1 | 2, actions.a.level | needs a level
        [actions.a];level = 'write' | 2, actions.a.level | not a level
        [actions.a];level = 1 | 2, actions.a.level | in quotes
        [actions.a];level = 'read';aproval = true | 3, actions.a.aproval | unknown key
        [actions.a];level = 'read';approval = 'yes' | 3, actions.a.approval | true or false
        [actions.media.list];level = 'read' | 1, actions.media.list | needs quotes
        [actions.deleteAccount];level = 'create' | 2, actions.deleteAccount.level | can ever delete an account
        [actions.a];blocked = 'key.create';level = 'create' | 3, actions.a.level | can ever create a key
        [actions.a];blocked = 'none' | 2, actions.a.blocked | account.delete
        [actions.a];level = 'read';price = 1 | 3, actions.a.price | only a create action
        [actions.a];level = 'create';price = -1 | 3, actions.a.price | 0 or more
        [actions.a];level = 'create';price = 1.5 | 3, actions.a.price | whole number
        [actions.a];level = 'create';price = 9223372036854775808 | 3, actions.a.price | whole number
        [actions.a];level = 'read';rate = 0 | 3, actions.a.rate | from 1
        [actions.a];level = 'read';rate = -1 | 3, actions.a.rate | from 1
        [actions.a];level = 'read';rate = 4294967296 | 3, actions.a.rate | from 1
        [actions.a];level = 'read';toolset = 'a,b' | 3, actions.a.toolset | no comma
        [actions.a];level = 'read';scope = 'b' | 3, actions.a.scope | not declared
        [actions];b.level = 'read';a = { level = 'x' } | 3, actions.a.level | not a level
        [actions.''];level = 'read' | 1, actions."" | empty
        [actions.'a '];level = 'read' | 1, actions."a " | space
        [actions."a\n"];level = 'read' | 1, actions."a\u000A" | control
        [actions.a];level = 'read';page = 'file:///a' | 3, actions.a.page | ui://
        [actions.a];level = 'read';hint = 'safe' | 3, actions.a.hint | read_only
        [resources.images];toolset = 'a' | 1, resources.images | URIs begin
        [resources.'a://*'];toolset = 'a' | 1, resources."a://*" | no pattern
        [resources.'a://b/../'];toolset = 'a' | 1, resources."a://b/../" | more than one way
        [resources.'a://'] | 1, resources."a://" | says nothing
        [resources.'a://'];arguments.a.max = 1 | 2, resources."a://".arguments | unknown key
        [prompts.a];price = 1 | 2, prompts.a.price | unknown key
        [actions.a];level = 'read';[actions.a.arguments];b = { max = 1 };c = {} | 5, actions.a.arguments.c | needs a test
        [actions.a];level = 'read';arguments.b = '/srv' | 3, actions.a.arguments.b | under
        [actions.a];level = 'read';arguments.b.below = '/srv' | 3, actions.a.arguments.b.below | unknown key
        [actions.a];level = 'read';arguments.b.under = '/srv/../etc' | 3, actions.a.arguments.b.under | no . or ..
        [actions.a];level = 'read';arguments.b.under = '' | 3, actions.a.arguments.b.under | write a folder
        [actions.a];level = 'read';arguments.b.under = '/srv/*' | 3, actions.a.arguments.b.under | no pattern
        [actions.a];level = 'read';arguments.b.domains = ['https://a.example'] | 3, actions.a.arguments.b.domains | no domain
        [actions.a];level = 'read';arguments.b.one_of = [] | 3, actions.a.arguments.b.one_of | 1 to 1000
        [actions.a];level = 'read';arguments.b.max = '3' | 3, actions.a.arguments.b.max | without quotes
        [actions.a];level = 'read';arguments.b.max = nan | 3, actions.a.arguments.b.max | a number
        [actions.a];level = 'read';arguments.b = { min = 2, max = 1 } | 3, actions.a.arguments.b.min | never hold
        [actions.a];level = 'read';arguments.b = { absent = true, max = 1 } | 3, actions.a.arguments.b.absent | another key
        [actions.a];level = 'read';arguments.b.matches = '(a)\1' | 3, actions.a.arguments.b.matches | linear time
        [actions.a];level = 'read';arguments.b.matches = 'a)|(b' | 3, actions.a.arguments.b.matches | regular expression
        [actions.a];level = 'read';[[actions.a.cases]];level = 'create' | 3, actions.a.cases.1.when | needs a condition
        [actions.a];level = 'read';[[actions.a.cases]];when.b.max = 1 | 3, actions.a.cases.1 | must set
        [actions.a];level = 'read';[[actions.a.cases]];when.b.max = 1;price = 1 | 5, actions.a.cases.1.price | never spends
        [actions.a];level = 'read';[[actions.a.cases]];when.b.max = 1;disabled = true;[[actions.a.cases]];when.b.max = true | 7, actions.a.cases.2.when.b.max | a number
        [actions.update_email];level = 'create';parameters = ['subject', 'body'] | 3, actions.update_email.parameters | unknown key
        [scopes.a] | 1, scopes.a.level | needs a level
        [scopes.a];level = 'read';text = '' | 3, scopes.a.text | unknown key
        [scopes.a];level = 'read';description = "\u0000" | 3, scopes.a.description | control
        [scopes.'keys:create'];level = 'create' | 1, scopes."keys:create" | can ever create a key
        [scopes.Read];level = 'create' | 1, scopes.Read | built in
        [scopes.create];level = 'read' | 1, scopes.create | built in
        [scopes.offline_access];level = 'read' | 1, scopes.offline_access | built in
        [scopes.'a b'];level = 'read' | 1, scopes."a b" | printable ASCII
        [scopes.'a"'];level = 'read' | 1, scopes."a\"" | printable ASCII
        [scopes.'é'];level = 'read' | 1, scopes."é" | printable ASCII
        [actions.a];level = read | 2, at "level" | not valid TOML
        [actions.a];level = 'read';[actions.a] | 3, at "[actions.a]" | duplicate"#;
    for row in rows.lines() {
        let [text, place, reason] = row.trim().split(" | ").collect::<Vec<_>>()[..] else {
            panic!("{row}");
        };
        let error = read(&text.replace(';', "\n")).expect_err(text);
        assert!(error.starts_with(&format!("studio.toml, line {place}: ")), "{error}");
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn limits_hold_at_their_edge() {
    let table = |name: String| format!("[actions.{name}]\nlevel = 'read'\n");
    let full: String = (0..MAX_ACTIONS).map(|n| table(format!("tool_{n}"))).collect();
    let mut catalog = read(&full).unwrap();
    assert_eq!(catalog.actions.len(), MAX_ACTIONS);
    assert!(read(&(full + &table("more".into()))).unwrap_err().contains("at most 10000"));
    catalog.actions.insert("more".into(), Action::at(Level::Read));
    assert!(validate(&catalog).unwrap_err().contains("at most 10000"));

    assert!(read(&table("a".repeat(256))).is_ok());
    let error = read(&table("a".repeat(257))).unwrap_err();
    assert!(error.contains("at most 256") && error.len() < 200, "{error}");
    assert!(read(&format!("a = {}", "[".repeat(10_000))).unwrap_err().contains("not valid TOML"));
}

#[test]
fn a_catalog_in_memory_obeys_the_same_rules() {
    let (read, create) = (Action::at(Level::Read), Action::at(Level::Create));
    let blocked = Some(Blocked::AccountDelete);
    for (name, action, key) in [
        ("delete_account", create.clone(), "level"),
        ("a", Action { blocked, ..read.clone() }, "level"),
        ("a", Action { price: Some(1), ..read.clone() }, "price"),
        ("a", Action { toolset: Some("Image".into()), ..read }, "toolset"),
    ] {
        let error = validate(&with_action(name, action)).unwrap_err();
        assert!(error.starts_with(&format!("actions.{name}.{key}: ")), "{error}");
    }
    assert_eq!(validate(&with_action("delete_account", Action { blocked, ..create })), Ok(()));
}

#[test]
fn a_toolset_has_one_spelling() {
    assert_eq!(toolset_name(" Images\n").as_deref(), Ok("images"));
    for text in ["", " ", "a b", "a,b", "a\u{A0}b", "a\0", &"a".repeat(65)] {
        assert!(toolset_name(text).is_err(), "{text:?}");
    }
}

#[test]
fn the_manuals_example_is_valid() {
    let manual = include_str!("../../../docs/reference/catalog.md");
    let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(read(example).unwrap().actions.len(), 6);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_valid_text_survives_being_written(
        name in "([.'\"\\\\#=\\]]|\\PC){1,8}",
        toolset in "([a'\"\\\\]|\\PC){1,4}",
        description in "([\n\t'\"\\\\]|\\PC){0,8}",
    ) {
        let action = Action { toolset: toolset_name(&toolset).ok(), ..Action::at(Level::Read) };
        let mut catalog = with_action(&name, action);
        catalog.scopes.insert("a".into(), DeclaredScope { level: Level::Read, description });
        prop_assume!(validate(&catalog).is_ok());
        prop_assert_eq!(read(&render(&catalog)), Ok(catalog));
    }

    #[test]
    fn a_damaged_file_is_valid_or_refused_by_line(at in 0..STUDIO.len(), byte: u8) {
        let mut bytes = STUDIO.as_bytes().to_vec();
        bytes[at] = byte;
        match parse("a", &bytes) {
            Ok(catalog) => prop_assert_eq!(validate(&catalog), Ok(())),
            Err(error) => prop_assert!(error.starts_with("a, line "), "{}", error),
        }
    }
}
