//! The admins' pages. Every handler takes an `Admin`, and the service asks again.

mod audit;
mod catalog;
mod chart;
mod clients;
mod configuration;
mod confirm;
mod credentials;
mod fields;
mod groups;
mod logo;
mod notifications;
mod overview;
mod providers;
mod resources;
mod search;
mod settings;
mod upload;
mod users;

use super::assets::{CSS, SCRIPT, asset};
use super::routes::Routes;

pub fn routes() -> Routes {
    Routes::default()
        .route("/assets/admin.css", asset(CSS, include_str!("../assets/admin.css")))
        .route("/assets/admin.js", asset(SCRIPT, include_str!("../assets/admin.js")))
        .merge(overview::routes())
        .merge(search::routes())
        .merge(credentials::routes())
        .merge(resources::routes())
        .merge(catalog::routes())
        .merge(clients::routes())
        .merge(users::routes())
        .merge(groups::routes())
        .merge(providers::routes())
        .merge(audit::routes())
        .merge(notifications::routes())
        .merge(configuration::routes())
        .merge(settings::routes())
        .merge(logo::routes())
}
