//! The forms that are kept during a sign-in: those into which something is typed. Any other, such as a question
//! before a deletion or an approval, is asked again on its own page.

/// Each form's address, in which `*` is one segment, and the question that sends it after all.
const FORMS: [(&str, &str); 34] = [
    ("/keys/new", translatable!("Create the key?")),
    ("/credentials/*/rotate", translatable!("Rotate the key?")),
    ("/credentials/*/limits", translatable!("Save the limits?")),
    ("/credentials/*/narrow", translatable!("Save the limits?")),
    ("/authorize", translatable!("Go back to the application's request?")),
    ("/device", translatable!("Go back to the application's request?")),
    ("/connections/*", translatable!("Connect your account?")),
    ("/account/password", translatable!("Change your password?")),
    ("/account/email", translatable!("Change your e-mail address?")),
    ("/admin/new-resource", translatable!("Add the server?")),
    ("/admin/resources/*/settings", translatable!("Save the server's settings?")),
    ("/admin/resources/*/access", translatable!("Change who has access?")),
    ("/admin/resources/*/tools", translatable!("Change the server's tools?")),
    ("/admin/resources/*/rules", translatable!("Change the server's tools?")),
    ("/admin/resources/*/review", translatable!("Change the server's tools?")),
    ("/admin/resources/*/import*", translatable!("Change the server's tools?")),
    ("/admin/new-provider", translatable!("Add the provider?")),
    ("/admin/providers/*/edit", translatable!("Change the provider?")),
    ("/admin/users/new", translatable!("Add the user?")),
    ("/admin/users/*/role", translatable!("Change the user's role?")),
    ("/admin/clients/new", translatable!("Add the client?")),
    ("/admin/clients/pin", translatable!("Add the client?")),
    ("/admin/clients/edit", translatable!("Change the client?")),
    ("/admin/clients/keys", translatable!("Change the client?")),
    ("/admin/groups/new", translatable!("Add the group?")),
    ("/admin/groups/*/edit", translatable!("Change the group?")),
    ("/admin/groups/*/members", translatable!("Change the group's members?")),
    ("/admin/groups/*/access", translatable!("Change who has access?")),
    ("/admin/mail", translatable!("Change the mail server?")),
    ("/admin/new-webhook", translatable!("Add the webhook?")),
    ("/admin/webhooks/*/edit", translatable!("Change the webhook?")),
    ("/admin/settings", translatable!("Save the settings?")),
    ("/admin/settings/logo", translatable!("Change the logo?")),
    ("/admin/configuration", translatable!("Show what the configuration would change?")),
];

pub fn question_of(path: &str) -> Option<&'static str> {
    let fits = |pattern: &str| {
        let is_like = |(wanted, found): (&str, &str)| match wanted.strip_suffix('*') {
            Some(start) => found.starts_with(start),
            None => found == wanted,
        };
        pattern.split('/').count() == path.split('/').count() && pattern.split('/').zip(path.split('/')).all(is_like)
    };
    FORMS.iter().find(|(pattern, _)| fits(pattern)).map(|(_, question)| *question)
}
