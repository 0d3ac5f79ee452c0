//! Calling the service as a person who is signed in.

use std::ops::Deref;

use valetkey::service::accounts::Session;

use super::{Browser, Instance, Result, TestApp, Time};

/// Its [`Instance`] acts as this person, who stays as fresh as they were when it was made.
pub struct Person {
    instance: Instance,
    session: Session,
}

pub struct Authenticator {
    pub seed: String,
    pub recovery_codes: Vec<String>,
}

impl Browser {
    pub fn session_cookie(&self) -> Option<String> {
        self.cookies().into_values().find(|cookie| cookie.starts_with("vk_ses_"))
    }
}

impl TestApp {
    /// Signs in with a new browser.
    pub async fn person(&self, name: &str) -> Person {
        self.person_at(&self.signed_in(name).await).await
    }
}

impl Instance {
    pub async fn person_at(&self, browser: &Browser) -> Person {
        self.try_session(&browser.session_cookie().unwrap()).await.unwrap().unwrap()
    }

    /// `None` if the cookie signs nobody in.
    pub async fn try_session(&self, cookie: &str) -> Result<Option<Person>> {
        let session = self.service.accounts.session(cookie, [127, 0, 0, 1].into()).await?;
        Ok(session
            .map(|session| Person { instance: Self { actor: session.person().clone(), ..self.clone() }, session }))
    }
}

impl Person {
    /// The types of the notices in their inbox, oldest first.
    pub async fn notices(&self) -> Vec<&'static str> {
        self.route_notices().await;
        let inbox = self.service.notify.inbox(&self.actor, None, 1_000).await.unwrap();
        inbox.iter().rev().map(|received| received.notice.kind.as_str()).collect()
    }

    /// The `amr` of their ID tokens.
    pub fn methods(&self) -> Vec<&'static str> {
        self.session.methods()
    }

    pub async fn try_change_email(&self, email: &str) -> Result<()> {
        self.service.accounts.change_email(&self.session, Some(email)).await
    }

    pub async fn try_delete_account(&self, typed_name: &str) -> Result<()> {
        self.service.accounts.delete_account(&self.session, typed_name).await
    }

    pub async fn enable_totp(&self) -> Authenticator {
        let enrolment = self.service.accounts.begin_totp(&self.session, None).await.unwrap();
        let app = Authenticator { seed: enrolment.seed.expose().into(), recovery_codes: Vec::new() };
        let codes =
            self.service.accounts.enable_totp(&self.session, &enrolment.ticket, &app.code(self.now())).await.unwrap();
        Authenticator { recovery_codes: codes.iter().map(|code| code.expose().into()).collect(), ..app }
    }
}

impl Deref for Person {
    type Target = Instance;
    fn deref(&self) -> &Instance {
        &self.instance
    }
}

impl Authenticator {
    pub fn code(&self, now: Time) -> String {
        let app = totp_rs::Builder::new().with_secret(totp_rs::Secret::try_from_base32(&self.seed).unwrap());
        app.build().unwrap().generate(now.seconds().unsigned_abs()).to_string()
    }
}
