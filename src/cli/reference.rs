//! Generates the manual's pages of commands and settings, and fails when the committed ones are stale.
//!
//! `VALETKEY_WRITE_DOCS=1 cargo test --lib reference` rewrites them. Whatever a page has above `MARKER` stays.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use clap::{Arg, ArgAction, Command, CommandFactory};

use super::{Cli, help};
use crate::policy::settings::{SETTINGS, Setting};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const REWRITE: &str = "VALETKEY_WRITE_DOCS=1 cargo test --lib reference";
const MARKER: &str = "<!-- The rest of this page is generated";

/// The variables that stand for no flag, so that clap does not know them. A test compares them with the source.
const OTHER_VARIABLES: [(&str, &str); 7] = [
    (
        "VALETKEY_MASTER_KEY",
        "The [master key](storage.md#the-master-key), as 64 hex digits. Without it, an instance on SQLite uses \
         `master.key` in the data folder.",
    ),
    (
        "VALETKEY_TOKEN",
        "A key or access token that the [personal commands](personal-commands.md) and `--server` use in place of a \
         stored one.",
    ),
    ("VALETKEY_CREDENTIALS_FILE", "Where `login` stores credentials. Default: `~/.valetkey/credentials.json`."),
    ("VALETKEY_ISSUER", "For the [guard](guard.md): valetkey's URL, which is `https` unless it is on loopback."),
    ("VALETKEY_RESOURCE_URI", "For the guard: the protected server's public URL, as it was registered."),
    ("VALETKEY_CLIENT_ID", "For the guard: the resource's id, which `resource add --uri` prints."),
    ("VALETKEY_CLIENT_SECRET", "For the guard: the resource's secret, which the same command prints once."),
];

#[test]
fn the_page_of_commands_is_current() {
    let root = command_tree();
    let index =
        subcommands(&root).map(|command| format!("[`{0}`](#valetkey-{0}) | {1}", command.get_name(), about(command)));
    let global = root.get_arguments().filter(|arg| arg.is_global_set());
    let mut page = table("Command | Purpose", index);
    page += &format!("## Global options\n\n{}", arguments(global));
    page.extend(subcommands(&root).map(|command| section(command, "##")));
    check("docs/reference/commands.md", &page);
}

#[test]
fn the_page_of_settings_is_current() {
    let settings = SETTINGS.iter().map(|setting| {
        let default = if setting.default.is_empty() { "empty".into() } else { code(setting.default) };
        format!("`{}` | {default} | {} | {}", setting.name, values(setting), prose(setting.description))
    });
    let flags =
        variables_of_flags().into_iter().map(|(name, flag, meaning)| format!("`{name}` | `{flag}` | {meaning}"));
    let others = OTHER_VARIABLES.iter().map(|(name, meaning)| format!("`{name}` | | {meaning}"));
    let page = format!(
        "## Settings\n\n{}## Environment variables\n\n{}",
        table("Setting | Default | Values | Meaning", settings),
        table("Variable | Flag | Meaning", flags.chain(others)),
    );
    check("docs/reference/settings.md", &page);
}

#[test]
fn the_published_schema_is_current() {
    check_whole("docs/valetkey.schema.json", &crate::policy::config_file::schema());
}

#[test]
fn the_listed_variables_are_those_that_the_source_names() {
    let flags = variables_of_flags().into_iter().map(|(name, ..)| name);
    let listed: BTreeSet<_> = flags.chain(OTHER_VARIABLES.map(|(name, _)| name.to_owned())).collect();
    assert_eq!(variables_in(&Path::new(ROOT).join("src")), listed, "bring OTHER_VARIABLES up to date");
}

fn check(page: &str, generated: &str) {
    let committed = committed(page);
    let (introduction, _) = committed.split_once(MARKER).expect("the page has lost its marker");
    check_whole(page, &format!("{introduction}{MARKER}. To rewrite it: {REWRITE} -->\n\n{}\n", generated.trim_end()));
}

fn check_whole(file: &str, current: &str) {
    if std::env::var_os("VALETKEY_WRITE_DOCS").is_some_and(|value| !value.is_empty()) {
        fs::write(Path::new(ROOT).join(file), current).unwrap();
    } else {
        assert!(committed(file) == current, "{file} is stale; run `{REWRITE}`");
    }
}

fn committed(file: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(file)).unwrap().replace("\r\n", "\n")
}

fn command_tree() -> Command {
    let mut root = help::with_examples(Cli::command());
    root.build();
    root
}

fn subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|command| command.get_name() != "help" && !command.is_hide_set())
}

fn own_arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| !arg.is_global_set() && !arg.is_hide_set() && arg.get_id() != "help")
}

fn section(command: &Command, heading: &str) -> String {
    let mut text = format!("{heading} {}\n\n{}\n\n", command.get_bin_name().unwrap(), about(command));
    if command.has_subcommands() {
        text.extend(subcommands(command).map(|command| section(command, &format!("{heading}#"))));
        return text;
    }
    let usage = command.clone().render_usage().to_string();
    text += &format!("Usage: `{}`\n\n", usage.trim_start_matches("Usage: "));
    text += &arguments(own_arguments(command));
    // What `--help` ends with: sentences, and examples that are indented under a line of their own.
    for paragraph in command.get_after_help().map(ToString::to_string).unwrap_or_default().split_terminator("\n\n") {
        text += &match paragraph.split_once("\n  ") {
            Some((_, examples)) => format!("```text\n{}\n```\n\n", examples.replace("\n  ", "\n")),
            None => format!("{}\n\n", prose(paragraph)),
        };
    }
    text
}

fn about(command: &Command) -> String {
    sentence(&command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default())
}

fn arguments<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    table(
        "Argument | Meaning",
        arguments.map(|arg| {
            let short = arg.get_short().map(|letter| format!("`-{letter}`, ")).unwrap_or_default();
            let variable = arg.get_env().map(|name| format!(" Variable: `{}`.", name.display())).unwrap_or_default();
            format!("{short}{} | {}{variable}", code(&arg.to_string()), meaning(arg))
        }),
    )
}

fn meaning(arg: &Arg) -> String {
    let help = arg.get_long_help().or(arg.get_help()).map(ToString::to_string).unwrap_or_default();
    // A default that is not a plain value is written into the help, in the form that clap gives the others.
    let (help, described_default) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let mut parts = vec![sentence(help)];
    if let Some(default) = described_default.strip_suffix(']') {
        parts.push(format!("Default: {}", sentence(default)));
    }
    if arg.get_action().takes_values() {
        let choices = arg.get_possible_values();
        let choices: Vec<_> = choices.iter().filter(|it| !it.is_hide_set()).map(|it| code(it.get_name())).collect();
        if !choices.is_empty() && !arg.is_hide_possible_values_set() {
            parts.push(format!("One of {}.", choices.join(", ")));
        }
        parts.extend(arg.get_default_values().iter().map(|value| format!("Default: `{}`.", value.display())));
    }
    if matches!(arg.get_action(), ArgAction::Append) {
        parts.push("It may be repeated.".into());
    }
    parts.join(" ").trim().into()
}

/// Each variable's name, its flag and its meaning.
fn variables_of_flags() -> Vec<(String, String, String)> {
    fn collect(command: &Command, path: &str, found: &mut Vec<(String, String, String)>) {
        for arg in command.get_arguments().filter(|arg| path.is_empty() || !arg.is_global_set()) {
            if let (Some(name), Some(flag)) = (arg.get_env(), arg.get_long()) {
                found.push((name.display().to_string(), format!("{path}--{flag}"), meaning(arg)));
            }
        }
        for subcommand in subcommands(command) {
            collect(subcommand, &format!("{path}{} ", subcommand.get_name()), found);
        }
    }
    let mut found = Vec::new();
    collect(&command_tree(), "", &mut found);
    found
}

/// The string literals that are one of our variables' names, in every Rust file but this one.
fn variables_in(path: &Path) -> BTreeSet<String> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| variables_in(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs")
        || path.ends_with(file!())
        || path.ends_with("tests.rs")
    {
        return BTreeSet::new();
    }
    let is_name = |text: &&str| text.starts_with("VALETKEY_") && text.chars().all(|c| matches!(c, 'A'..='Z' | '_'));
    fs::read_to_string(path).unwrap().split('"').filter(is_name).map(String::from).collect()
}

/// A setting's range is known only to its parser, which names it when it refuses a value.
fn values(setting: &Setting) -> String {
    if !setting.choices.is_empty() {
        return setting.choices.iter().map(|choice| code(choice)).collect::<Vec<_>>().join(", ");
    }
    let refusal = setting.normalise("* *").err().unwrap_or_default();
    match (refusal.split_once("\"* *\" is not "), refusal.split_once("\"*\" is not ")) {
        (Some((_, expected)), _) => prose(expected),
        (_, Some((_, item))) => format!("a list, each {}", prose(item)),
        _ => "text".into(),
    }
}

fn table(head: &str, rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.map(|row| format!("| {} |\n", row.trim_end())).collect();
    if rows.is_empty() { rows } else { format!("| {head} |\n|{}\n{rows}\n", "---|".repeat(head.split('|').count())) }
}

fn code(text: &str) -> String {
    format!("`{}`", text.replace('|', "\\|"))
}

fn sentence(text: &str) -> String {
    if text.is_empty() || text.ends_with('.') { prose(text) } else { format!("{}.", prose(text)) }
}

/// Text for a terminal as Markdown. Flags, URLs and names with `_` become code, so that none is taken for a link.
fn prose(text: &str) -> String {
    let mut is_in_code = false;
    let words = text.split_whitespace().map(|word| {
        let was_in_code = is_in_code;
        is_in_code ^= word.matches('`').count() % 2 == 1;
        let bare = word.trim_end_matches([',', ';', ':']);
        let bare = if bare.ends_with("...") { bare } else { bare.trim_end_matches('.') };
        let is_literal = bare.starts_with("--") || bare.contains("://") || bare.contains(['_', '<', '*']);
        if is_literal && !was_in_code && !word.contains('`') {
            format!("{}{}", code(bare), &word[bare.len()..])
        } else {
            word.replace('|', "\\|")
        }
    });
    words.collect::<Vec<_>>().join(" ")
}
