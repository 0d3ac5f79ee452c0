use super::*;
use crate::policy::blocklist::Blocked;

fn route(text: &str) -> Route {
    text.parse().unwrap()
}

fn by_path(request: &str) -> Option<&'static str> {
    let (method, path) = request.split_once(' ').unwrap();
    Blocked::by_path(method, &path.split('/').filter(|it| !it.is_empty()).collect::<Vec<_>>()).map(Blocked::id)
}

#[test]
fn a_route_is_read_as_people_type_it_or_refused_with_the_cause() {
    assert_eq!(route("  get \t /v1/invoices/{id} ").to_string(), "GET /v1/invoices/{id}");
    assert_eq!(Vec::from_iter(route("GET /a/{base}...{head}/{rest...}").parameters()), ["base", "head", "rest"]);
    for (text, cause) in [
        ("/v1/invoices", "a method and a path"),
        ("GET v1/invoices", "a method and a path"),
        ("GET https://api.example.com/v1", "a method and a path"),
        ("GET /a?b=1", "no query"),
        ("GET /a/../b", ". or .. segment"),
        ("GET /a//b", "doubled slash"),
        ("GET /a/:id", "as {NAME}"),
        ("GET /a/<int:id>", "as {NAME}"),
        ("GET /a/*", "{NAME...}"),
        ("GET /a/{path:path}", "no type"),
        ("GET /a/{id", "lacks its }"),
        ("GET /a/{}", "name is 1 to"),
        ("GET /a/{x}{y}", "text between"),
        ("GET /{one...}/a/{other...}", "only one parameter"),
    ] {
        let fault = text.parse::<Route>().unwrap_err();
        assert!(fault.contains(cause), "{text}: {fault}");
    }
}

#[test]
fn method_and_path_spell_a_blocked_deed() {
    for (entry, requests) in [
        (
            "account.delete",
            "DELETE /v1/account, GET /account/delete, POST /account/delete.php, DELETE /me, DELETE /users/me, \
             DELETE /api/v2/users/7, DELETE /users/bob, DELETE /Admin/Users/bob@example.com, POST /users/7/delete, \
             GET /delete-account, GET /account/delete/7, POST /account/delete/confirm, POST /api/account.delete, \
             POST /v1/accounts/7:close, POST /konto/löschen, HEAD /deleteAccount, DELETE /account.json, \
             GET /users/delete/alice, POST /me/close",
        ),
        (
            "account.change_password",
            "PUT /me/password, POST /users/7/password, PATCH /account/password, POST /auth/reset-password, \
             GET /password/reset/abc123, PUT /users/bob/password",
        ),
        ("account.change_email", "PUT /me/email, POST /user/emails, PATCH /users/7/email, POST /change-email"),
        (
            "billing.pay",
            "POST /v1/payments, POST /invoices/7/pay, GET /invoices/7/pay, POST /v1/charges, POST /customers/7/charge, \
             POST /accounts/7/transfer, POST /treasury/outbound_transfers, POST /payment_intents/7/confirm",
        ),
        ("billing.buy_credits", "POST /credits/buy, POST /v1/topups, POST /account/credits, GET /buy/credits"),
        ("billing.auto_top_up", "PUT /billing/auto-top-up, POST /settings/auto-recharge/enable"),
        (
            "key.create",
            "POST /user/keys, POST /v1/api-keys, POST /users/bob/tokens, POST /keys/7/rotate, POST /v1/keys/7:rotate, \
             POST /repos/acme/site/keys, GET /keys/create",
        ),
        ("social.connect", "POST /user/social_accounts, GET /connect/twitter, POST /twitter/link"),
    ] {
        for request in requests.split(", ") {
            assert_eq!(by_path(request), Some(entry), "{request}");
        }
    }
}

#[test]
fn ordinary_requests_spell_none() {
    let requests = "GET /v1/account, GET /user/keys, GET /me, PATCH /me, GET /v1/payments, GET /purchase/7, GET /keys/new, \
        GET /transfer/7, GET /billing/auto-top-up, DELETE /billing/auto-top-up, GET /account/deletion, GET /issue/key, \
        DELETE /user/keys/7, DELETE /account/sessions, DELETE /teams/7/users/8, POST /teams/7/users/8/delete, \
        DELETE /bank_accounts/7, DELETE /me/avatar, POST /v1/emails, PATCH /emails/7, POST /v1/payments/7, \
        POST /payments/7/refund, POST /readers/7/refund_payment, POST /keys/verify, POST /users, POST /v1/topups/7, \
        POST /repos/acme/7/transfer, PUT /password-policy, DELETE /connect/twitter, GET /, DELETE /7, \
        POST /login/test-token, GET /password/reset/status, POST /account/delete/cancel";
    for request in requests.split(", ") {
        assert_eq!(by_path(request), None, "{request}");
    }
}

#[test]
fn an_operations_id_counts_without_the_route_that_generators_add_to_it() {
    for (name, text, entry) in [
        ("deleteAccount", "POST /v1/farewell", Some("account.delete")),
        ("farewell", "DELETE /v1/account", Some("account.delete")),
        ("change_password_settings_put", "PUT /api/settings", Some("account.change_password")),
        ("delete_account_post", "POST /account", Some("account.delete")),
        ("remove_member_teams__team_id__users__user_id__delete", "DELETE /teams/{team_id}/users/{user_id}", None),
        ("PostTopupsTopup", "POST /v1/topups/{topup}", None),
        ("repos/transfer", "POST /repos/{owner}/{repo}/transfer", None),
    ] {
        assert_eq!(route(text).blocked(name).map(Blocked::id), entry, "{name}");
    }
}
