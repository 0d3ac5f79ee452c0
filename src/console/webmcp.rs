use super::routes::Routes;

pub fn routes() -> Routes {
    Routes::default()
}
