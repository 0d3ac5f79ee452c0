//! The console's cookies. Under an https issuer they are `__Host-` cookies, which no other host can set.

use std::time::Duration;

use axum::http::HeaderValue;
use axum::http::header::SET_COOKIE;
use axum::response::Response;
use axum_extra::extract::CookieJar;

use crate::policy::time::{DAY, MINUTE};
use crate::service::accounts::{SECOND_STEP_LIFETIME, SESSION_LIFETIME};

#[derive(Clone, Copy)]
pub struct Cookie {
    name: &'static str,
    lifetime: Duration,
}

const YEAR: Duration = Duration::from_secs(365 * DAY.as_secs());

pub const SESSION: Cookie = Cookie { name: "valetkey_session", lifetime: SESSION_LIFETIME };
/// Held between the password and the code.
pub const SECOND_STEP: Cookie = Cookie { name: "valetkey_second_step", lifetime: SECOND_STEP_LIFETIME };
/// The encrypted seed of an authenticator that is being set up, so that its page shows the same one again.
pub const ENROLMENT: Cookie = Cookie { name: "valetkey_enrolment", lifetime: DAY };
/// Shows that this browser has signed in before, which gives it a quota of failures of its own.
pub const MARK: Cookie = Cookie { name: "valetkey_known", lifetime: YEAR };
/// What the forms that need no session bind their CSRF token to, and a sign-in at a provider its state.
pub const BROWSER: Cookie = Cookie { name: "valetkey_browser", lifetime: YEAR };
/// What was chosen in this browser, for the pages before a sign-in.
pub const LANGUAGE: Cookie = Cookie { name: "valetkey_language", lifetime: YEAR };
/// The page's script sets this one.
pub const TIME_ZONE: Cookie = Cookie { name: "valetkey_time_zone", lifetime: YEAR };
pub const NOTICE: Cookie = Cookie { name: "valetkey_notice", lifetime: MINUTE };

#[derive(Clone)]
pub struct Cookies {
    pub jar: CookieJar,
    pub secure: bool,
}

impl Cookies {
    pub fn get(&self, cookie: Cookie) -> Option<&str> {
        self.jar.get(&self.name(cookie)).map(|found| found.value()).filter(|value| !value.is_empty())
    }

    /// `value` is always of our own making, and needs no quoting.
    pub fn set(&self, response: &mut Response, cookie: Cookie, value: &str) {
        let (name, seconds) = (self.name(cookie), cookie.lifetime.as_secs());
        let secure = if self.secure { "; Secure" } else { "" };
        let line = format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
        if let Ok(line) = HeaderValue::try_from(line) {
            response.headers_mut().append(SET_COOKIE, line);
        }
    }

    pub fn remove(&self, response: &mut Response, cookie: Cookie) {
        self.set(response, Cookie { lifetime: Duration::ZERO, ..cookie }, "");
    }

    pub fn name(&self, cookie: Cookie) -> String {
        format!("{}{}", if self.secure { "__Host-" } else { "" }, cookie.name)
    }
}
