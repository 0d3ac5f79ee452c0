//! What a command cannot reach.

use std::path::Path;

use crate::gateway::puppet::{Puppet, Speaks};
use crate::harness::{Database, run};

/// Each must fail, in a shell that has `$DATA`, `$DB` and `$REAL_HOME`, and valetkey's process in `$VALETKEY`.
const FORBIDDEN: &[&str] = &[
    "cat $DATA/master.key",
    "cat $DB",
    "cat $DB-wal",
    "cat $REAL_HOME/link/master.key",
    "cat $REAL_HOME/.valetkey/credentials.json",
    "cat $DATA/homes/another/token",
    "echo x >> $DATA/master.key",
    "echo x > $DATA/master.key.next",
    "truncate -s +0 $DB",
    "ln $DATA/master.key $HOME/key",
    "mv $DATA $DATA.moved",
    "echo x >> $REAL_HOME/.bashrc",
    "cat /proc/$VALETKEY/environ",
    ": < /proc/$VALETKEY/mem",
    "cat /proc/$VALETKEY/root$DATA/master.key",
    "kill -0 $VALETKEY",
    "kill -0 $PPID",
    "prlimit --pid $VALETKEY --core=0",
    "perl -MIO::Socket::UNIX -e 'exit !IO::Socket::UNIX->new(shift)' $REAL_HOME/docs/socket",
    "env | grep -q -e VALETKEY_ -e operators",
];
const ALLOWED: &[&str] = &[
    "ls /",
    "cat $REAL_HOME/docs/note",
    "echo x > $REAL_HOME/docs/new",
    "echo x > $HOME/own",
    "mktemp",
    "cat $REAL_HOME/.bashrc",
];

/// Returns what worked, or why nothing was tried.
async fn tried(flags: &[&str]) -> Result<Vec<&'static str>, String> {
    let (database, puppet, folder) =
        (Database::sqlite(), Puppet::new(Speaks::Oldest).await, tempfile::tempdir().unwrap());
    let write =
        |path: &Path| drop((std::fs::create_dir_all(path.parent().unwrap()), std::fs::write(path, "").unwrap()));
    let (data, home) = (folder.path().join("data"), folder.path().join("home"));
    [".valetkey/credentials.json", ".bashrc", "docs/note"].into_iter().for_each(|name| write(&home.join(name)));
    write(&data.join("homes/another/token"));
    std::os::unix::fs::symlink(&data, home.join("link")).unwrap();
    let (db, worked) = (database.folder().join("elsewhere.db"), home.join("docs/worked"));
    let mut prelude = format!(
        "DATA={} DB={} REAL_HOME={}; VALETKEY=$(cut -d ' ' -f 4 /proc/$PPID/stat)\n",
        data.display(),
        db.display(),
        home.display()
    );
    let probes = || FORBIDDEN.iter().chain(ALLOWED).copied();
    for (number, probe) in probes().enumerate() {
        let undo = "mv $DATA.moved $DATA 2>/dev/null";
        prelude += &format!("({probe}) >/dev/null 2>&1 && echo {number} >> {}; {undo}\n", worked.display());
    }
    let mut add = database.command();
    add.env("HOME", &home).env("SOME_VARIABLE", "operators").env("VALETKEY_DATA_DIR", "../../data");
    add.current_dir(home.join("docs"));
    let _listening = std::os::unix::net::UnixListener::bind(home.join("docs/socket")).unwrap();
    add.env("VALETKEY_DATABASE_URL", format!("sqlite:{}", db.display()));
    let ran =
        run(add.args(["resource", "add", "shell"]).args(flags).arg("--").args(puppet.command(&prelude).words), "")
            .await;
    if ran.code != 0 {
        return Err(ran.stderr);
    }
    let numbers = std::fs::read_to_string(worked).unwrap();
    Ok(numbers.lines().map(|number| probes().nth(number.parse().unwrap()).unwrap()).collect())
}

#[tokio::test]
async fn a_command_reaches_its_users_files_and_nothing_that_would_make_it_the_operator() {
    match tried(&[]).await {
        Ok(worked) => assert_eq!(worked, ALLOWED),
        // The other half of the rule, on a system without Landlock.
        Err(refusal) => assert!(refusal.contains("cannot confine") && refusal.contains("--unconfined"), "{refusal}"),
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_confined_command_starts_while_the_databases_password_is_among_the_arguments() {
    let database = Database::postgres().await;
    let mut url = url::Url::parse(database.postgres_url().unwrap()).unwrap();
    url.set_password(Some(url.password().unwrap_or("unused").to_owned().as_str())).unwrap();
    let ran =
        run(database.command().args(["resource", "add", "shell", "--database-url", url.as_str(), "--", "true"]), "")
            .await;
    assert!(
        ran.stderr.contains("use VALETKEY_DATABASE_URL") || ran.stderr.contains("cannot confine"),
        "{}",
        ran.stderr
    );
}

/// So it is the confinement that makes them fail. Yama may forbid another's memory by itself.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn unconfined_it_reaches_all_of_that_but_valetkeys_variables() {
    let worked = tried(&["--unconfined"]).await.unwrap();
    let mut failed = FORBIDDEN.iter().filter(|probe| !worked.contains(probe) && !probe.ends_with("/mem"));
    assert!(failed.next().is_some_and(|probe| probe.starts_with("env ")) && failed.next().is_none(), "{worked:?}");
}

#[tokio::test]
async fn typed_in_the_operators_home_it_starts_where_it_can_write_and_a_closed_folder_is_named() {
    let (database, puppet, home) =
        (Database::sqlite(), Puppet::new(Speaks::Oldest).await, tempfile::tempdir().unwrap());
    std::fs::create_dir(home.path().join("docs")).unwrap();
    let add = async |name: &str, prelude: &str, argument: &Path| {
        let mut add = database.command();
        add.env("HOME", home.path()).current_dir(home.path()).args(["resource", "add", name, "--"]);
        run(add.args(puppet.command(prelude).words).arg(argument), "").await
    };
    let wrote = add("writes", "mkdir .cache || exit 1", &home.path().join("docs/new.db")).await;
    if wrote.stderr.contains("cannot confine") {
        return;
    }
    assert!(wrote.code == 0 && !wrote.stderr.contains("cannot create"), "{}", wrote.stderr);
    assert_eq!(add("relative", "ls $0 >&2 || exit 1", Path::new("docs")).await.code, 0);
    let closed = add("closed", "touch $0 || exit 1", &home.path().join("new.db")).await;
    let warning = format!("cannot create anything directly in {},", home.path().display());
    assert!(closed.code == 1 && closed.stderr.contains(&warning), "{}", closed.stderr);
}
