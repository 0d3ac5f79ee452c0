//! A server that is a program, as the operator described it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::masking::{MASK, Secrets};
use super::secret_values::{self, is_secret, names_secret};
use crate::message::Message;
use crate::policy::text;

/// Of the words and variables together.
const MAX_SIZE: usize = 32 * 1024;
/// A shorter secret may occur elsewhere in its word by chance, so only its own place is masked.
const SHORTEST_EVERYWHERE: usize = 12;
/// Whoever can talk to a container engine can mount any folder.
const ENGINES: [&str; 3] = ["docker", "podman", "nerdctl"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    /// The program and its arguments.
    pub words: Vec<String>,
    /// Where the operator was, which is what relative paths mean.
    pub directory: PathBuf,
    pub variables: BTreeMap<String, Variable>,
    /// Parts of the words or the variables that are known to be secret.
    pub secrets: Vec<String>,
    pub is_unconfined: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variable {
    pub value: String,
    /// The operator said so. Its name can say so too.
    pub is_secret: bool,
}

impl Command {
    pub fn check(&self) -> Result<(), Message> {
        let program =
            self.words.first().filter(|program| !program.trim().is_empty()).ok_or(t!("the command is empty"))?;
        self.variables.keys().try_for_each(|name| Variable::check_name(name))?;
        let texts = || self.words.iter().chain(self.variables.iter().flat_map(|(name, it)| [name, &it.value]));
        if texts().any(|text| text.contains('\0')) {
            return Err(t!("a command and its variables cannot hold a NUL character"));
        }
        if texts().map(|text| text.len() + 1).sum::<usize>() > MAX_SIZE {
            return Err(t!(
                "the command and its variables are larger than the limit of {max} KiB",
                max = MAX_SIZE / 1024
            ));
        }
        let name = Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if ENGINES.contains(&name) && !self.is_unconfined {
            return Err(t!(
                "{name} starts the server outside valetkey's confinement; add --unconfined to allow that",
                name
            ));
        }
        Ok(())
    }

    /// As a shell would take it, with the secrets masked that can be told.
    pub fn shown(&self) -> String {
        let masked = |(word, secrets): (&String, Vec<String>)| {
            secrets.iter().chain(&self.secrets).fold(word.clone(), |word, secret| {
                let places = [(":", "@"), ("=", ""), ("", "")]
                    .map(|(before, after)| (format!("{before}{secret}{after}"), format!("{before}{MASK}{after}")));
                let is_short = secret.len() < SHORTEST_EVERYWHERE;
                match places.iter().find(|(written, _)| is_short && word.contains(written)) {
                    Some((written, masked)) => word.replace(written, masked),
                    None => word.replace(secret, MASK),
                }
            })
        };
        let words: Vec<String> = self.words_with_secrets().map(masked).collect();
        text::excerpt(&shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(), 2_000)
    }

    /// Each word, and whether a secret is known or likely to be in it.
    pub fn marked_words(&self) -> impl Iterator<Item = (&String, bool)> {
        let is_known = |word: &str| self.secrets.iter().any(|secret| word.contains(secret));
        self.words_with_secrets().map(move |(word, secrets)| (word, !secrets.is_empty() || is_known(word)))
    }

    pub fn all_secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        let in_words = self.words_with_secrets().flat_map(|(_, secrets)| secrets);
        in_words.chain(self.secrets.clone()).for_each(|secret| secrets.add_credential(&secret));
        for (name, Variable { value, is_secret }) in &self.variables {
            secrets.add_named(name, value, *is_secret);
        }
        secrets
    }

    /// READMEs put them after `--api-key`, in `TOKEN=...`, in a header, in JSON and in a database's URL.
    fn words_with_secrets(&self) -> impl Iterator<Item = (&String, Vec<String>)> {
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let is_secret_name = move |name: &str| is_name(name) && names_secret(name) && !name.starts_with("--no-");
        let before = std::iter::once("").chain(self.words.iter().map(String::as_str));
        self.words.iter().zip(before).map(move |(word, before)| {
            let follows_flag = before.starts_with('-') && is_secret_name(before) && !word.starts_with('-');
            let named = word.split_once(['=', ':']).filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value);
            let value = if follows_flag { Some(word.as_str()) } else { named };
            let mut secrets =
                secret_values::within(word.split_once('=').filter(|(name, _)| is_name(name)).map_or(word, |it| it.1));
            secrets.extend(value.and_then(|value| value.rsplit(' ').next()).map(str::to_owned));
            secrets.retain(|secret| !secret.is_empty());
            secrets.dedup();
            (word, secrets)
        })
    }
}

impl Variable {
    pub fn may_be_secret(&self, name: &str) -> bool {
        self.is_secret || is_secret(name, &self.value) || !secret_values::within(&self.value).is_empty()
    }

    pub fn check_name(name: &str) -> Result<(), Message> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if !is_plain || !(1..=128).contains(&name.len()) {
            // It may be a secret that was typed in the wrong place.
            return Err(t!("a variable's name is 1 to 128 letters, digits, _ - and ."));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_shown_without_the_secrets_among_its_arguments() {
        for (line, shown) in [
            ("npx -y @scope/server '/srv/my docs'", "npx -y @scope/server '/srv/my docs'"),
            ("server --api-key abc --max-tokens 10 --verbose", "server --api-key '***' --max-tokens 10 --verbose"),
            ("server --token=abc -e DB_PASSWORD=p=q", "server '--token=***' -e 'DB_PASSWORD=***'"),
            ("server --header 'Authorization: Bearer abc'", "server --header 'Authorization: Bearer ***'"),
            ("server --no-auth /srv/docs", "server --no-auth /srv/docs"),
            (r#"server '{"apiKey":"abc"}'"#, r#"server '{"apiKey":"***"}'"#),
            ("server mongodb://app:abc@one:1,two:2/shop", "server 'mongodb://app:***@one:1,two:2/shop'"),
            ("server --dsn 'host=db password=abc'", "server --dsn 'host=db password=***'"),
            ("server 'https://h1.example/v1?key=1'", "server 'https://h1.example/v1?key=***'"),
            ("server postgres://shop:shop@db/shop", "server 'postgres://shop:***@db/shop'"),
            ("server '--url=https://a.example/?api_key=abc&v=2'", "server '--url=https://a.example/?api_key=***&v=2'"),
        ] {
            assert_eq!(Command { words: shlex::split(line).unwrap(), ..Command::default() }.shown(), shown);
        }
    }
}
