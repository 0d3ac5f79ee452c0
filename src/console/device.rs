//! Where a person types a device's code and answers its request (RFC 8628 §3.3).

use std::net::IpAddr;

use askama::Template;
use axum::extract::State;
use axum::routing::get;

use super::consent::{Answer, Channel, Consent};
use super::extractors::{Person, Posted};
use super::form::{Form, Query};
use super::page::Page;
use super::reply::{Reply, done};
use super::routes::Routes;
use crate::app::App;
use crate::app::address::ClientAddress;
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::default().route("/device", get(open).post(post))
}

#[derive(Template)]
#[template(path = "device.html")]
struct CodePage<'a> {
    page: &'a Page,
    form: &'a Form,
}

async fn open(
    State(app): State<App>,
    ClientAddress(address): ClientAddress,
    person: Person,
    Query(query): Query,
) -> Reply {
    // Only the code is taken from a link: the answer is the person's to give.
    let form = Form::default().with("user_code", query.text("user_code"));
    if form.optional("user_code").is_none() {
        return form.show(CodePage { page: &person.page, form: &form });
    }
    step(&app.service, person, address, form).await
}

async fn post(
    State(app): State<App>,
    ClientAddress(address): ClientAddress,
    Posted(person, form): Posted<Person>,
) -> Reply {
    step(&app.service, person, address, form).await
}

async fn step(service: &Service, Person { session, page }: Person, address: IpAddr, form: Form) -> Reply {
    let request = match service.grants.device_request(&session, form.text("user_code")).await {
        Ok(request) => request,
        Err(error) => {
            let form = form.rejected(error)?;
            return form.show(CodePage { page: &page, form: &form });
        }
    };
    let is_question = form.optional("decision").or(form.optional("preview")).is_none();
    let offers = match is_question {
        true => service.grants.offers_to_show(&session, &request.ask, "device", address).await?,
        false => service.grants.offers(&session, &request.ask).await?,
    };
    let client = &request.ask.client;
    let consent = Consent::new(client, Channel::Device { address: &request.address }, &offers);
    if is_question {
        return consent.show(&page, &consent.preselect(service, &session, form).await?);
    }
    let form = consent.complete(service, &session, form).await?;
    let outcome = match consent.answer(&page, &form) {
        Ok(Answer::Preview) => return consent.show(&page, &form),
        Ok(Answer::Deny) => service
            .grants
            .answer_device_request(&session, &request, None, None)
            .await
            .map(|()| t!("{name} was denied. You can return to the device.", name = client.name)),
        Ok(Answer::Allow(offer, choice)) => {
            let answered =
                service.grants.answer_device_request(&session, &request, Some(&offer.resource.id), Some(&choice));
            match answered.await {
                Ok(()) if service.connections.is_missing(&session, &offer.resource).await? => {
                    let notice = t!("{name} is connected. One step is left.", name = client.name);
                    return done(&format!("/connections/{}", offer.resource.name), notice);
                }
                answered => {
                    answered.map(|()| t!("{name} is connected. You can return to the device.", name = client.name))
                }
            }
        }
        Err(error) => Err(error),
    };
    match outcome {
        Ok(outcome) => done("/device", outcome),
        Err(error) => consent.show(&page, &form.rejected(error)?),
    }
}
