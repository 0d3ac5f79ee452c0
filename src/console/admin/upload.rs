//! Forms that carry a file, such as a catalog, and so may be large.

use axum::body::{Body, Bytes};
use axum::extract::multipart::MultipartError;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use url::form_urlencoded::Serializer;

use crate::app::App;
use crate::console::extractors::{Admin, Posted, Principal, page_of_form};
pub use crate::console::form::File;
use crate::console::form::Form;
use crate::console::frame::interrupted::{MAX_KEPT, Pending};
use crate::console::frame::{Visit, note_pending};
use crate::console::reply::Failure;
use crate::crypto::secret::Fingerprint;
use crate::http::body::{self, BodyError, MAX_FORM};
use crate::policy::text::excerpt;

/// A form that has passed the same checks as `Posted<Admin>`. It may be as large as the setting `max_request_kib`, or as
/// `LIMIT` if that is given.
pub struct Upload<const LIMIT: usize = 0> {
    pub admin: Admin,
    pub form: Form,
    pub file: Option<File>,
}

impl<const LIMIT: usize> FromRequest<App> for Upload<LIMIT> {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &App) -> Result<Self, Failure> {
        let (mut parts, body) = request.into_parts();
        // Before the body, so that only an admin can make us read that much.
        let visit = Visit::read(&mut parts, app).await?;
        let back = page_of_form(&parts.headers, &visit.page);
        let detour = match Admin::admit(&visit, &back) {
            Err(detour @ Failure::Detour { .. }) => Some(detour),
            admitted => admitted.map(|_| None)?,
        };
        let limit = if LIMIT > 0 { LIMIT } else { visit.config.settings.max_request_bytes() };
        let too_large = || {
            let max = limit / 1024;
            Failure::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                match LIMIT {
                    0 => t!("a catalog may be at most {max} KiB (the setting max_request_kib)", max),
                    _ => t!("the file may be at most {max} KiB", max),
                },
            )
        };
        // A file of just that size comes with the rest of its form.
        let most = if detour.is_some() { MAX_KEPT.min(limit + MAX_FORM) } else { limit + MAX_FORM };
        let bytes = body::read(body, most).await.map_err(|error| match (error, detour) {
            (_, Some(detour)) => {
                note_pending(&parts, Pending { back, sent: None });
                detour
            }
            (BodyError::TooLarge(_), None) => too_large(),
            (other, None) => other.into(),
        })?;
        let (fields, file) = if body::has_media_type(&parts.headers, "multipart/form-data") {
            split(parts.clone(), bytes).await?
        } else {
            (bytes, None)
        };
        if let Some(file) = file {
            parts.extensions.insert(file);
        }
        let request = Request::from_parts(parts, Body::from(fields));
        let Posted(admin, form) = Posted::<Admin, { usize::MAX }>::from_request(request, app).await?;
        let file = form.file().cloned();
        if file.as_ref().map_or(0, |file| file.bytes.len()).max(form.exact("catalog").len()) > limit {
            return Err(too_large());
        }
        Ok(Self { admin, form, file })
    }
}

/// A multipart form's text fields, encoded as an ordinary form's, and its file if one was chosen.
async fn split(parts: Parts, bytes: Bytes) -> Result<(Bytes, Option<File>), Failure> {
    let unreadable =
        |cause: String| Failure::new(StatusCode::BAD_REQUEST, t!("the form cannot be read: {cause}", cause));
    let broken = |error: MultipartError| unreadable(error.body_text());
    let mut request = Request::from_parts(parts, Body::from(bytes));
    DefaultBodyLimit::disable().apply(&mut request);
    let mut multipart = Multipart::from_request(request, &()).await.map_err(|error| unreadable(error.body_text()))?;
    let (mut fields, mut file) = (Vec::new(), None);
    while let Some(field) = multipart.next_field().await.map_err(broken)? {
        match field.file_name().map(|name| excerpt(name, 100)) {
            Some(name) if name.is_empty() => {}
            Some(name) => file = Some(File { name, bytes: field.bytes().await.map_err(broken)? }),
            None => fields.push((field.name().unwrap_or_default().to_owned(), field.text().await.map_err(broken)?)),
        }
    }
    // Double clicks are told by their fields, and another file makes another form.
    fields.extend(file.as_ref().map(|file| ("file_digest".to_owned(), hex::encode(Fingerprint::of(&file.bytes).0))));
    Ok((Serializer::new(String::new()).extend_pairs(fields).finish().into(), file))
}
