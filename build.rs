//! Finds the files that are compiled in without the source naming them.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    // `sqlx::migrate!` embeds the migrations, and the compiler does not notice a new file by itself.
    println!("cargo::rerun-if-changed=migrations");

    println!("cargo::rerun-if-changed=src/locale");
    let mut languages = Vec::new();
    for entry in fs::read_dir("src/locale")? {
        let path = entry?.path();
        if let Some(tag) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".po")) {
            languages.push(format!("{tag:?}"));
        }
    }
    languages.sort();
    let list = Path::new(&env::var("OUT_DIR")?).join("languages.rs");
    Ok(fs::write(list, format!("languages!({});", languages.join(", ")))?)
}
