//! What a process is given: its variables, a home of its own, and the paths that it must not reach.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Launch, Limits, Plan};
use crate::upstream::Command;
use crate::upstream::masking::Secrets;

/// What it takes to find programs, to trust the network and to download the server. None of it is a secret.
const INHERITED: &str = "PATH LANG LC_ALL LC_CTYPE TZ USER LOGNAME SHELL SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS \
                         REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT UV_NATIVE_TLS HTTP_PROXY HTTPS_PROXY \
                         NO_PROXY NPM_CONFIG_REGISTRY PIP_INDEX_URL UV_DEFAULT_INDEX UV_INDEX_URL";
/// How a container engine is found.
const INHERITED_UNCONFINED: &str = "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG XDG_RUNTIME_DIR";
/// Programs that look for themselves in the home folder, which for the process is another.
const FOUND_AT_HOME: [(&str, &str); 5] = [
    ("ASDF_DATA_DIR", ".asdf"),
    ("DOCKER_CONFIG", ".docker"),
    ("PYENV_ROOT", ".pyenv"),
    ("RUSTUP_HOME", ".rustup"),
    ("VOLTA_HOME", ".volta"),
];

/// In the operator's arguments and variables, it gives each user a file of their own.
const HOME_PLACEHOLDER: &str = "${HOME}";

/// Where this valetkey keeps what would make a process the operator.
pub struct Host {
    /// valetkey's own binary, if this program is another.
    pub program: Option<PathBuf>,
    pub data_dir: PathBuf,
    /// Files outside the data folder. Those beside one whose names begin with its name count too.
    pub secret_files: Vec<PathBuf>,
}

impl Host {
    /// Holds a folder for each resource, and in that one for each user.
    pub fn homes(&self) -> PathBuf {
        absolute(&self.data_dir).join("homes")
    }

    /// `home` is beneath [`Self::homes`], and `own` has the user's own variables.
    pub fn launch(&self, command: &Command, home: PathBuf, own: BTreeMap<String, String>, secrets: Secrets) -> Launch {
        let binary = self.program.clone().or_else(|| std::env::current_exe().ok()).unwrap_or_default();
        let mut variables = inherited(command.is_unconfined);
        let at_home = |text: &String| text.replace(HOME_PLACEHOLDER, &home.to_string_lossy());
        variables.extend(command.variables.iter().map(|(name, it)| (name.clone(), at_home(&it.value))).chain(own));
        let limits = || Limits { hidden: self.hidden(), program: binary.clone(), operators_home: dirs::home_dir() };
        let plan = Plan {
            words: command.words.iter().map(at_home).collect(),
            directory: if has_no_use_for_directory(command) { home.clone() } else { command.directory.clone() },
            variables,
            home,
            // Short, because the path of a socket has 107 bytes.
            temporary: absolute(&self.data_dir).join("tmp"),
            limits: (!command.is_unconfined).then(limits),
        };
        // It is still this release when an upgrade has replaced the file.
        let running =
            Some(PathBuf::from("/proc/self/exe")).filter(|_| cfg!(target_os = "linux") && self.program.is_none());
        Launch { program: running.unwrap_or(binary), plan, secrets }
    }

    /// A folder that the command is given, or is to make a file in, and where confinement lets it create nothing.
    pub fn closed_folder(&self, command: &Command) -> Option<PathBuf> {
        let hidden = self.hidden();
        let folders = paths_in(command).filter(|path| path.is_absolute() || *path == Path::new("."));
        folders
            .map(|path| command.directory.join(path).components().collect::<PathBuf>())
            .filter_map(|path| if path.exists() { Some(path) } else { path.parent().map(Path::to_owned) })
            .find(|folder| !command.is_unconfined && folder.is_dir() && hidden.iter().any(|it| it.starts_with(folder)))
    }

    fn hidden(&self) -> Vec<PathBuf> {
        let named = ["VALETKEY_CREDENTIALS_FILE", "PGPASSFILE", "PGSSLKEY", "CREDENTIALS_DIRECTORY"];
        let named = named.into_iter().filter_map(std::env::var_os).filter(|path| !path.is_empty()).map(PathBuf::from);
        let at_home =
            [".valetkey", ".valetkey/credentials.json", ".pgpass"].map(|name| Some(dirs::home_dir()?.join(name)));
        let of_unit = Some(PathBuf::from("/etc/valetkey.env")).filter(|path| path.exists());
        let ours = [&self.data_dir, &self.data_dir.join("master.key")]
            .into_iter()
            .chain(&self.secret_files)
            .cloned()
            .collect::<Vec<_>>();
        ours.into_iter()
            .chain(named)
            .chain(at_home.into_iter().chain([of_unit]).flatten())
            .map(|path| absolute(&path))
            .collect()
    }
}

/// A terminal opens in the operator's home, where a confined server could not make the files that it keeps beside it.
fn has_no_use_for_directory(command: &Command) -> bool {
    let is_there = |path: &Path| path.is_relative() && command.directory.join(path).exists();
    !command.is_unconfined && dirs::home_dir().as_ref() == Some(&command.directory) && !paths_in(command).any(is_there)
}

/// All that could be a path, as in `FILE` or `--flag=FILE`.
fn paths_in(command: &Command) -> impl Iterator<Item = &Path> {
    let words = command.words.iter().filter_map(|word| word.rsplit('=').next());
    words.chain(command.variables.values().map(|it| it.value.as_str())).filter(|it| !it.is_empty()).map(Path::new)
}

fn inherited(is_unconfined: bool) -> BTreeMap<String, String> {
    let names = INHERITED.split(' ').chain(INHERITED_UNCONFINED.split(' ').filter(|_| is_unconfined));
    let names = names.flat_map(|name| [name.to_owned(), name.to_ascii_lowercase()]);
    let values = names.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
    let at_home = FOUND_AT_HOME.into_iter().filter_map(|(name, folder)| {
        let path = std::env::var_os(name).map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(folder)))?;
        Some((name.to_owned(), path.to_str().filter(|_| path.exists())?.to_owned()))
    });
    // A proxy's or a registry's URL can hold a password.
    values.filter(|(name, value)| name == "PATH" || !value.contains('@')).chain(at_home).collect()
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
