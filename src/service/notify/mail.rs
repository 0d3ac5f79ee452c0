//! The mail server, and sending one e-mail through it.

use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::message::{Mailbox, Message as Email};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Tokio1Executor};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::Notify;
use super::sending::Undelivered;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::text;
use crate::service::change::Change;
use crate::service::model::{Actor, Delivery, Event, InPerson};
use crate::service::outbox::{self, Mail};
use crate::service::users::locale::locale_of;
use crate::store::sealed::MAIL_PLACE;
use crate::store::{Conn, deliveries, instance, users};

const URL_FORMS: &str = translatable!(
    "write smtps://USER:PASSWORD@HOST for TLS, or smtp://USER:PASSWORD@HOST for STARTTLS, with \
                         characters such as @, / and # in the password percent-encoded"
);

/// It is stored encrypted, as a whole.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct MailSettings {
    /// With its password.
    pub(in crate::service) url: String,
    pub from: String,
}

#[derive(PartialEq)]
enum Encryption {
    Tls,
    StartTls,
    None,
}

struct Server {
    host: String,
    port: u16,
    encryption: Encryption,
    login: Option<(String, String)>,
}

impl MailSettings {
    /// Without its user part.
    pub fn server(&self) -> Message {
        Server::parse(&self.url).map_or_else(
            |fault| fault,
            |Server { host, port, encryption, .. }| {
                let encryption = match encryption {
                    Encryption::Tls => "TLS".into(),
                    Encryption::StartTls => "STARTTLS".into(),
                    Encryption::None => t!("no encryption"),
                };
                Message::join([format!("{host}:{port} (").into(), encryption, ")".into()], "")
            },
        )
    }
}

impl Server {
    /// Mails carry links that sign in, so a server that does not encrypt is refused unless it is local or the URL says so.
    fn parse(typed: &str) -> Result<Self, Message> {
        let url =
            Url::parse(typed.trim()).ok().filter(|url| ["", "/"].contains(&url.path()) && url.fragment().is_none());
        let url = url.ok_or_else(|| Message::new(URL_FORMS))?;
        let (host, is_local) =
            match Host::parse(url.host_str().unwrap_or_default()).map_err(|_| Message::new(URL_FORMS))? {
                Host::Domain(name) => (name.clone(), name == "localhost"),
                Host::Ipv4(address) => (address.to_string(), address.is_loopback()),
                Host::Ipv6(address) => (address.to_string(), address.is_loopback()),
            };
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty())
            .then(|| (decoded(url.username()), decoded(url.password().unwrap_or_default())));
        let (encryption, port) = match (url.scheme(), url.query()) {
            ("smtps", None) => (Encryption::Tls, 465),
            ("smtp", Some("tls=off")) if login.is_some() && !is_local => {
                return Err(t!("a password is never sent without TLS; leave out either it or tls=off"));
            }
            ("smtp", Some("tls=off")) => (Encryption::None, 25),
            ("smtp", None) if is_local => (Encryption::None, 25),
            ("smtp", None | Some("tls=required")) => (Encryption::StartTls, 587),
            _ => return Err(Message::new(URL_FORMS)),
        };
        Ok(Self { host, port: url.port().unwrap_or(port), encryption, login })
    }

    fn transport(
        self,
        hello: &str,
        extra_roots_pem: Option<&[u8]>,
    ) -> Result<AsyncSmtpTransport<Tokio1Executor>, lettre::transport::smtp::Error> {
        let parameters = || {
            let roots = extra_roots_pem.map(|pem| Certificate::from_pem(text::without_bom(pem))).transpose()?;
            roots
                .into_iter()
                .fold(TlsParameters::builder(self.host.clone()), |tls, roots| tls.add_root_certificate(roots))
                .build_rustls()
        };
        let tls = match self.encryption {
            Encryption::Tls => Tls::Wrapper(parameters()?),
            Encryption::StartTls => Tls::Required(parameters()?),
            Encryption::None => Tls::None,
        };
        let builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&self.host).port(self.port).tls(tls);
        let builder = builder.hello_name(ClientId::Domain(hello.to_owned()));
        Ok(self
            .login
            .into_iter()
            .fold(builder, |builder, (name, password)| builder.credentials(Credentials::new(name, password)))
            .build())
    }
}

impl Notify {
    pub async fn mail_settings(&self, actor: &Actor) -> Result<Option<MailSettings>> {
        actor.require_admin()?;
        self.stored_mail_settings(&mut self.db.reader()).await
    }

    /// What is `None` stays as it is.
    pub async fn set_mail(&self, actor: &InPerson, url: Option<&str>, from: Option<&str>) -> Result<MailSettings> {
        actor.require_fresh_admin()?;
        let mut change = self.db.exclusive_change().await?;
        let settings = self.set_mail_in(&mut change, actor, url, from).await?;
        change.commit().await.map(|()| settings)
    }

    pub async fn turn_mail_off(&self, actor: &InPerson) -> Result<()> {
        actor.require_admin()?;
        let mut change = self.db.exclusive_change().await?;
        remove_mail_server(&mut change, actor).await?;
        change.commit().await
    }

    /// Sends one now, and says what came of it.
    pub async fn test_mail(&self, actor: &InPerson, recipient: &str) -> Result<Delivery> {
        self.mail_settings(actor).await?.ok_or_else(|| Error::invalid("to", t!("no mail server is set")))?;
        let (recipient, now) = (address(recipient).map_err(at("to"))?.to_string(), self.clock.now());
        let (config, mut conn) = (self.cache.config().await?, self.db.reader());
        let locale = match users::by_login(&mut conn, &recipient).await? {
            Some(user) => locale_of(&mut conn, &user.id, &config.settings).await?,
            None => config.settings.locale.clone(),
        };
        let subject = t!("A test from {service}", service = config.settings.name);
        let text = [t!("Notices arrive here."), config.url("/admin/notifications").into()];
        let mail = Mail::new(&locale, &config.settings, &subject, &text);
        let delivery = outbox::delivery(&self.master_key, "test", &mail, now)?;
        self.send_once(Delivery { recipient: Some(recipient), ..delivery }).await
    }

    pub(in crate::service) async fn set_mail_in(
        &self,
        change: &mut Change,
        actor: &InPerson,
        url: Option<&str>,
        from: Option<&str>,
    ) -> Result<MailSettings> {
        let old = self.stored_mail_settings(&mut change.tx).await?;
        let url = url.or(old.as_ref().map(|old| old.url.as_str())).unwrap_or_default().trim();
        Server::parse(url).map_err(at("url"))?;
        let from = from.or(old.as_ref().map(|old| old.from.as_str())).unwrap_or_default();
        let from = text::label(from, t!("the sender"), 300).map_err(at("from"))?;
        let malformed =
            |_| Error::invalid("from", t!("write the sender as keys@example.com, or as Name <keys@example.com>"));
        from.parse::<Mailbox>().map_err(malformed)?;
        let settings = MailSettings { url: url.to_owned(), from };
        if old.as_ref() != Some(&settings) {
            instance::set_sealed_mail(&mut change.tx, Some(&self.master_key.seal_json(MAIL_PLACE, &settings)?)).await?;
            change.record(
                actor,
                Event::new("mail.changed").with("server", settings.server()).with("from", &settings.from),
            )?;
        }
        Ok(settings)
    }

    pub(in crate::service) async fn stored_mail_settings(&self, conn: &mut Conn) -> Result<Option<MailSettings>> {
        Ok(instance::sealed_mail(conn)
            .await?
            .map(|sealed| self.master_key.open_json(MAIL_PLACE, &sealed))
            .transpose()?)
    }

    pub(super) async fn send_mail(&self, delivery: &Delivery) -> Result<String, Undelivered> {
        let never = |cause: String| Undelivered { is_final: true, ..cause.into() };
        let settings = self.stored_mail_settings(&mut self.db.reader()).await?;
        let settings = settings.ok_or_else(|| never("e-mail was turned off".into()))?;
        let Mail { subject, text, expires_at, language } = self.open_message(delivery)?;
        if expires_at.is_some_and(|end| end <= self.clock.now()) {
            return Err(never("its link expired before it could be sent".into()));
        }
        let from: Mailbox = settings.from.parse().map_err(|error| format!("the sender is not valid: {error}"))?;
        let domain = from.email.domain().to_owned();
        let header = |name, value| HeaderValue::new(HeaderName::new_from_ascii_str(name), value);
        let email = Email::builder()
            .message_id(Some(format!("<{}@{domain}>", delivery.id)))
            .from(from)
            .to(address(delivery.recipient.as_deref().unwrap_or_default()).map_err(|fault| never(fault.into()))?.into())
            .subject(subject)
            .header(ContentType::TEXT_PLAIN)
            .raw_header(header("Auto-Submitted", "auto-generated".into()))
            .raw_header(header("Content-Language", language.unwrap_or_else(|| "en".into())))
            .body(text)
            .map_err(|error| never(error.to_string()))?;
        let transport =
            Server::parse(&settings.url).map_err(String::from)?.transport(&domain, self.extra_roots_pem.as_deref());
        match transport.map_err(|error| error.to_string())?.send(email).await {
            Ok(response) => Ok(format!("accepted with {}", response.code())),
            // 55x is about this mail. A refused password, 535, can be mended while the mail waits.
            Err(error) if error.status().is_some_and(|code| (550..=553).contains(&u16::from(code))) => {
                Err(never(error.to_string()))
            }
            Err(error) => Err(error.to_string().into()),
        }
    }
}

pub(in crate::service) async fn remove_mail_server(change: &mut Change, actor: &InPerson) -> Result<()> {
    instance::set_sealed_mail(&mut change.tx, None).await?;
    deliveries::cancel_mail(&mut change.tx, "e-mail was turned off").await?;
    change.record(actor, Event::new("mail.removed"))
}

/// A domain goes out in ASCII, which every server takes.
fn address(typed: &str) -> Result<Address, Message> {
    let (name, domain) = typed.trim().rsplit_once('@').unwrap_or_default();
    let address = Host::parse(domain).ok().and_then(|domain| Address::new(name, domain.to_string()).ok());
    address.ok_or_else(|| t!("{text:?} is not an e-mail address", text = text::excerpt(typed, 254)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_server_or_an_explicit_word_does_without_encryption() {
        for (url, shown) in [
            ("smtps://u:p%40ss@mail.example.com", "mail.example.com:465 (TLS)"),
            (" smtp://u:p@Mail.example.com ", "mail.example.com:587 (STARTTLS)"),
            ("smtp://relay.internal:25", "relay.internal:25 (STARTTLS)"),
            ("smtp://relay.internal?tls=off", "relay.internal:25 (no encryption)"),
            ("smtp://127.0.0.1:1025", "127.0.0.1:1025 (no encryption)"),
            ("smtp://localhost?tls=required", "localhost:587 (STARTTLS)"),
        ] {
            assert_eq!(MailSettings { url: url.into(), from: String::new() }.server(), shown);
        }
        for url in
            ["smtp://u:p@relay.internal?tls=off", "mail.example.com", "https://mail.example.com", "smtp://u:p/w@host"]
        {
            assert!(Server::parse(url).is_err(), "{url}");
        }
    }
}
