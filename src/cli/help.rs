//! Examples for `--help`, shell completions, and what to do after an error.

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;

use super::output::print;

const FIRST_EXAMPLES: [&str; 7] = [
    "serve -- npx -y @modelcontextprotocol/server-filesystem /srv/docs",
    "serve --protect http://127.0.0.1:8000/mcp",
    "resource add studio --uri https://studio.example.com/mcp --catalog studio.toml",
    "key create --user admin --resource studio --scope read --expires 30d",
    "key revoke --key-stdin < leaked.txt",
    "login https://auth.example.com/mcp/studio",
    "key list --server https://auth.example.com",
];

/// Each is shown with the command that it begins with, and with that command's group.
const EXAMPLES: &[&str] = &[
    "serve --protect http://127.0.0.1:8000/mcp",
    "serve -- npx -y @modelcontextprotocol/server-filesystem /srv/docs",
    "serve --listen 0.0.0.0:8780 --issuer https://auth.example.com --trusted-proxy 10.0.0.0/8",
    "user add admin --admin --password-stdin < password.txt",
    "user add nightly --service",
    "user list",
    "user show member",
    "user disable member --server https://auth.example.com",
    "user enable member",
    "user role member admin",
    "user reset member",
    "user reset-totp member",
    "user access member studio read --toolset image",
    "user access member studio --default",
    "user revoke member",
    "user delete member",
    "group add editors",
    "group add engineering --provider github --claim acme/engineering",
    "group add it --provider corp --claim it-admins --admins",
    "group list",
    "group show editors",
    "group set editors --name writers",
    "group member add editors member",
    "group member remove editors member",
    "group access editors studio --level create --toolset image",
    "group access editors studio --default",
    "group delete editors",
    "resource add studio --upstream http://127.0.0.1:8000/mcp",
    "resource add studio --uri https://studio.example.com/mcp --catalog studio.toml",
    "resource add git -- uvx mcp-server-git --repository /srv/site",
    "resource add search --secret-env BRAVE_API_KEY -- npx -y @brave/brave-search-mcp-server",
    "resource add notion --user-env NOTION_TOKEN -- npx -y @notionhq/notion-mcp-server",
    "resource add tracker --upstream https://tracker.example.com/mcp --upstream-oauth",
    "resource import .vscode/mcp.json",
    "resource list",
    "resource show studio",
    "resource show valetkey",
    "resource set studio --default-access read --rate 120",
    "resource set studio --record-arguments on",
    "resource set studio --require-dpop on",
    "resource set studio --approvers leads",
    "resource set studio --upstream-header-stdin < header.txt",
    "resource set search --secret-env BRAVE_API_KEY",
    "resource disconnect tracker",
    "resource pause studio",
    "resource resume studio",
    "resource rotate-secret studio --overlap 1h",
    "resource delete studio",
    "catalog show studio > studio.toml",
    "catalog set studio studio.toml",
    "catalog import studio",
    "catalog review studio",
    "catalog review studio --accept",
    "catalog rename-toolset studio image pictures",
    "client add desktop --public --redirect-uri http://127.0.0.1/callback",
    "client add nightly --resource studio --scope read",
    "client add wiki --redirect-uri https://wiki.example.com/oauth2/callback --require-par",
    "client set wiki --name Handbook --redirect-uri https://handbook.example.com/oauth2/callback",
    "client set desktop --require-dpop on",
    "client show wiki",
    "client list",
    "client pin https://app.example.com/client.json",
    "client rotate-secret nightly --overlap 0",
    "client set-keys nightly --jwks keys.json",
    "client delete nightly",
    "key create --user nightly --resource studio --scope read --expires 30d",
    "key create --user admin --resource studio --scope create --budget 500 --max-price 50",
    "key create --user nightly --resource tracker --scope create --only repo=acme/site",
    "key list --user nightly --state active",
    "key list --server https://auth.example.com --json",
    "key show KEY_ID",
    "key revoke KEY_ID",
    "key revoke --key-stdin < leaked.txt",
    "key rotate KEY_ID --overlap 1h",
    "key limit KEY_ID --rate 60 --max-price none",
    "grant list --resource studio --state active",
    "grant show GRANT_ID",
    "grant revoke GRANT_ID --server https://auth.example.com",
    "grant revoke --token-stdin < leaked.txt",
    "grant limit GRANT_ID --budget 100 --auto-approve 5",
    "explain KEY_ID list_images",
    r#"explain KEY_ID write_file --arguments '{"path":"/srv/docs/a.md"}'"#,
    "provider add corp --issuer https://accounts.google.com --client-id ID --client-secret-stdin --join-domain example.com",
    "provider add github --github --client-id ID --client-secret-stdin",
    "provider add shop --handoff https://shop.example.com/valetkey --public-key handoff.pub --join anyone",
    "provider list",
    "provider set corp --join invited",
    "provider check corp",
    "provider disable corp",
    "provider enable corp",
    "provider unlink corp member",
    "provider delete corp",
    "calls list --user member --since yesterday --until yesterday",
    "calls list --credential KEY_ID --outcome refused",
    "calls list --resource studio --level create --format csv > calls.csv",
    "calls summary --since 7d",
    "audit list --event oauth.refused --since 1h",
    "audit list --credential KEY_ID --json",
    "audit show EVENT_ID",
    "settings list",
    "settings show registration",
    "settings set key_max_lifetime 90d",
    "settings reset key_max_lifetime",
    "signing-key list",
    "signing-key rotate",
    "signing-key withdraw SIGNING_KEY_ID",
    "backup valetkey-backup.db",
    "restore valetkey-backup.db",
    "restore valetkey-backup.db --bring-back studio",
    "restore valetkey-backup.db --backup-key-stdin < old.key",
    "held",
    "held --release",
    "held --end --keep-people",
    "db copy --to postgres://valetkey@db.example.com/valetkey",
    "db reclaim",
    "provider set github --join-group acme",
    "provider scim corp",
    "provider recheck corp",
    "export > valetkey.toml",
    "export --schema > valetkey.schema.json",
    "apply valetkey.toml --dry-run",
    "apply valetkey.toml --prune",
    "webhook add audit --url https://hooks.example.com/valetkey",
    "webhook add chat --format slack --event approval.requested --url-stdin < url.txt",
    "webhook list",
    "webhook set audit --rotate-secret",
    "webhook test chat",
    "webhook log chat",
    "webhook retry chat",
    "webhook delete chat",
    "mail set --from keys@example.com --url-stdin < smtp.txt",
    "mail show",
    "mail test admin@example.com",
    "mail log",
    "mail off",
    "logo set logo.svg",
    "logo remove",
    "master-key rotate",
    "master-key rotate --leaked",
    "master-key rotate --new-key-stdin < new.key",
    "completions bash > ~/.local/share/bash-completion/completions/valetkey",
    "completions zsh > ~/.zfunc/_valetkey",
    "completions fish > ~/.config/fish/completions/valetkey.fish",
];

/// By how a cause begins. The causes are shared with the console and the API, which know nothing of commands.
const NEXT_STEPS: [(&str, &str); 8] = [
    ("there is no user", "On the server, `valetkey user list` shows the users."),
    ("there is no resource", "`valetkey resource list` shows the resources."),
    ("there is no client", "`valetkey client list` shows the clients."),
    ("there is no group", "`valetkey group list` shows the groups."),
    ("there is no webhook", "`valetkey webhook list` shows the webhooks."),
    ("no key or grant has", "`valetkey key list` and `valetkey grant list` show the ids."),
    ("no audit event has", "`valetkey audit list` shows the ids."),
    ("that is the key or token itself", "To revoke it, give it to `valetkey key revoke --key-stdin`."),
];

pub fn with_examples(command: Command) -> Command {
    command.after_help(listing(FIRST_EXAMPLES)).mut_subcommands(|subcommand| with_own_examples(subcommand, ""))
}

fn with_own_examples(command: Command, parent: &str) -> Command {
    let path = format!("{parent}{} ", command.get_name());
    let own: Vec<_> = EXAMPLES.iter().copied().filter(|example| format!("{example} ").starts_with(&path)).collect();
    let command = if own.is_empty() { command } else { command.after_help(listing(own)) };
    command.mut_subcommands(|subcommand| with_own_examples(subcommand, &path))
}

fn listing(examples: impl IntoIterator<Item = &'static str>) -> String {
    examples.into_iter().fold("Examples:".into(), |text, example| format!("{text}\n  valetkey {example}"))
}

pub fn print_completions(shell: Shell, mut command: Command) -> Result<()> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "valetkey", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}

pub fn next_step(cause: &str) -> Option<&'static str> {
    NEXT_STEPS.iter().find(|(beginning, _)| cause.starts_with(beginning)).map(|(_, step)| *step)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_example_is_a_valid_command() {
        for example in FIRST_EXAMPLES.iter().chain(EXAMPLES) {
            let words = example.split(' ').take_while(|word| !matches!(*word, "<" | ">"));
            let parsed = Cli::command().try_get_matches_from(["valetkey"].into_iter().chain(words));
            assert!(parsed.is_ok(), "{example}: {}", parsed.unwrap_err());
        }
    }
}
