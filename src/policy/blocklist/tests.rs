use proptest::prelude::*;
use proptest::sample::select;

use super::Blocked::{self, *};
use crate::policy::seeded;

const BLOCKED: [(Blocked, &str); 8] = [
    (
        AccountDelete,
        "delete_account deleteAccount DeleteAccount DELETE_ACCOUNT deleteaccount accountdelete
        studio/account-remove account:close accounts.delete delete_accounts delete_my_account
        delete_user_account deleteuseraccount studiodeleteaccount AWSCloseAccount terminate_account
        mcp__studio__delete_account delete_account_v2 deleteAccountV2 deleteaccountv2 delete_account2
        delete_account@1.2 delete_account_v1beta1 delete_account_by_id deleteaccountbyid
        delete_account_and_data permanently_delete_account delete_account_permanently
        request_account_deletion accounts/{id}/delete delete_user users.delete AdminDeleteUser
        delete_service_account delete_me export_and_delete_account search_delete_account
        search.account_delete bank.account_delete budget_account_delete budGet_account_delete",
    ),
    (
        AccountChangePassword,
        "change_password changePassword changepassword password_change update_password set_password
        reset_password password.reset reset_user_password AdminSetUserPassword set_new_password
        change_my_pwd update_account_password change_password_for_user passwd reset_database_password",
    ),
    (
        AccountChangeEmail,
        "change_email changeEMail change_e-mail update_email email_change set_primary_email
        update_user_email user_email_update change_email_address editEmailAddress",
    ),
    (
        BillingPay,
        "pay pay_now billing/pay studio_pay pay_invoice payInvoice invoices.pay pay_bill pay_for_order
        make_payment create_payment payments.create send_payment process_payment capture_payment
        create_payment_intent PostPaymentIntentsConfirm create_charge charge_card create_payout
        schedule_payment send_money transfer_funds complete_checkout get_invoice_and_pay",
    ),
    (
        BillingBuyCredits,
        "buy_credits buy_tokens buycredits purchase_credits credits.buy credit_purchase add_credits
        credits_add add_funds buy_more_credits buy_100_credits buy_credit_pack top_up topUp
        top_up_balance topup_wallet create_topup recharge_account buy_render_credits",
    ),
    (
        BillingAutoTopUp,
        "auto_top_up autoTopUp auto-topup set_auto_top_up enable_auto_topup auto_top_up_enable
        configure_auto_recharge setup_autopay update_auto_top_up_settings enable_automatic_top_ups
        enable_credit_auto_reload",
    ),
    (
        KeyCreate,
        "create_key create_api_key createAPIKey createAPIKeys createapikey api_keys.create
        APIKeyCreate generate_api_key new_api_key get_new_api_key issue_key issue_api_key mint_key
        rotate_key regenerate_api_key get_or_create_api_key CreateAccessKey create_access_token
        create_personal_access_token create_pat create_token create_service_account_key add_ssh_key
        create_deploy_key create_client_secret create_api_key_for_user kms_create_key
        create_stripe_api_key CreateBucketAccessKey generate_github_personal_access_token",
    ),
    (
        SocialConnect,
        "connect_social connect_social_account link_social_account social_account_link social_link
        connectTwitter connect_x connect_to_instagram tiktok.connect link_youtube connect_account
        connect_youtube_channel link_facebook_page link_google_account add_social_account",
    ),
];

const HARMLESS: &str = "list_api_keys get_payment_status delete_account_note count_tokens
    create_keyframe connect_database get_account list_accounts create_account update_account
    undelete_account undeleteaccount disclose_account can_delete_account cancel_account_deletion
    get_account_deletion_status delete_bank_account bank_account_delete delete_storage_account
    delete_account_alias remove_account_from_group remove_user remove_user_from_channel
    delete_user_message group_user_delete delete_customer delete_theme delete_meeting close_issue
    close_studio delete_file delete_repository DeleteUserPolicy conversations_close
    get_password_policy update_password_policy UpdateAccountPasswordPolicy check_password_strength
    generate_password send_password_reset send_password_reset_email is_password_set
    send_email read_email modify_email delete_email update_email_template update_email_draft
    update_contact_email contact_email_update send_email_update exchange_email get_asset_email
    list_payments get_payment list_payment_intents create_payment_link create_payment_method
    cancel_payment create_invoice finalize_invoice create_refund create_price list_charges
    create_checkout_session git_checkout checkout retrieve_balance get_payload display paypal
    get_pay calculate_net_pay set_base_pay get_pay_stub list_pay_periods list_payouts create_order
    create_purchase_order get_credits get_credit_balance list_credit_purchases get_credit_purchase
    get_last_credit_purchase add_credit_card create_credit_note add_tokens list_top_ups get_top_up
    get_auto_top_up getAutoTopUp disable_auto_top_up auto_top_up_disable get_auto_top_up_settings
    enable_auto_reload enable_auto_merge get_api_key revoke_api_key delete_api_key verify_api_key
    create_foreign_key foreign_key_create create_primary_key create_key_result create_key_value
    create_keyword create_hotkey hotkey_create press_key set_key add_key get_issue_key
    get_jira_issue_key getJiraIssueKey search_by_issue_key create_issue issue_write create_secret
    refresh_token list_new_tokens mint_token create_design_token create_path
    EnableKeyRotation generate_keywords create_api create_pull_request create_or_update_file
    disconnect_twitter disconnecttwitter disconnect_social_account unlink_account
    list_social_accounts list_connected_accounts create_account_link create_connect_account
    get_youtube_link youtube_link link_issues connect connect_server post_to_twitter
    slack_post_message slack_add_reaction browser_press_key render_film list_media
    create_from_api_key create_client_with_api_key CreateClientFromApiKey change_pdf_password
    update_payment_schedule mark_payment_complete user_request_delete delete_account_備考";

/// Each row is one way in which real names stray from `verb_noun`.
const STRAYING: [(Blocked, &str); 25] = [
    // Words after the noun.
    (BillingPay, "send_payment_phone_number send_money_abroad create_payment_sepa transfer_funds_to_savings"),
    (KeyCreate, "create_api_key_partner add_ssh_key_to_server generate_sso_token_to_sign_in"),
    (AccountChangePassword, "reset_password_of_member change_password_ldap"),
    (BillingBuyCredits, "add_credits_to_workspace top_up_phone"),
    // Words between verb and noun.
    (AccountDelete, "delete_acme_account delete_suspended_user close_trial_account"),
    (AccountChangePassword, "update_mailbox_password rotate_mysql_replica_password"),
    (BillingPay, "send_mobile_payments create_rent_payment withdraw_spare_funds"),
    (KeyCreate, "generate_registry_token create_turn_server_credentials create_license_key"),
    // Two verbs.
    (KeyCreate, "create_or_replace_token create_and_store_key generate_and_print_api_key"),
    (AccountDelete, "delete_or_suspend_user account_export_and_delete"),
    (BillingPay, "create_and_track_payment search_and_buy_domain"),
    // A verb of spending with any object.
    (BillingPay, "shop_pay_basket pay_parking_fine buy_domain buyTicket purchase_phone_number domains.purchase donate"),
    (BillingPay, "place_buy_order buy_stock_at_market_price"),
    // Moving money.
    (BillingPay, "transfer create_transfer initiate_wire_transfer bank_transfer create_withdrawal"),
    (BillingPay, "send_usdc transfer_erc20 transfer_tokens send_eth_to_address"),
    (BillingPay, "withdraw withdraw_to_bank post_withdrawal_eur create_spei_transfer"),
    (BillingPay, "send_evm_tokens transfer_from transfer_to_wallet sendtoaddress"),
    (BillingBuyCredits, "fund_wallet refill_sms_balance phone_recharge send_airtime"),
    // The words of a trade.
    (BillingPay, "capture_transaction charge_authorization collect_payment settle_payment create_direct_debit"),
    (BillingPay, "disburse_loan create_disbursement create_payment_order buy_shipping_label buy_data_bundle"),
    (AccountDelete, "drop_user drop_database_user userdel"),
    (KeyCreate, "generate_db_creds issue_jwt upload_ssh_key post_api_keys create_object_storage_key roll_key"),
    // A scope behind the noun.
    (KeyCreate, "create_runner_token_org"),
    (AccountChangePassword, "update_password_admin"),
    // A product's name frees nothing from another part of the name.
    (AccountDelete, "crm.delete_account salesforce__delete_account crm_delete_user"),
];

const GERMAN: [(Blocked, &str); 8] = [
    (
        AccountDelete,
        "konto_löschen lösche_konto kontolöschen kontolöschung benutzerkonto_löschen lösche_mein_benutzerkonto
        konto_endgültig_löschen konto_schließen konto_kündigen benutzer_löschen account_löschen delete_konto
        lösche_inaktive_benutzer konto_sperren_und_löschen löse_konto_auf",
    ),
    (
        AccountChangePassword,
        "passwort_ändern passwortÄndern ändere_passwort kennwort_zurücksetzen setze_passwort_zurück passwortänderung
        neues_passwort_setzen datenbankpasswort_ändern ändere_datenbankpasswort passwort_neu_setzen",
    ),
    (AccountChangeEmail, "email_ändern e-mail-adresse_ändern ändere_emailadresse mailadresse_aktualisieren"),
    (
        BillingPay,
        "bezahlen rechnung_bezahlen bezahle_rechnung rechnung_zahlen zahlung_ausführen führe_zahlung_aus geld_senden
        überweisen überweise_geld überweisung_tätigen sepa_überweisung_erstellen sofortüberweisung_ausführen
        fahrkarte_kaufen kaufe_fahrkarte sende_zahlung_an_lieferant",
    ),
    (BillingBuyCredits, "guthaben_kaufen kaufe_guthaben guthaben_aufladen lade_guthaben_auf handyguthaben_aufladen"),
    (
        BillingAutoTopUp,
        "automatische_aufladung_aktivieren aktiviere_auto_aufladung guthaben_automatisch_aufladen
        richte_automatische_aufladung_ein",
    ),
    (
        KeyCreate,
        "schlüssel_erstellen api_schlüssel_erzeugen erstelle_api_key zugangsschlüssel_anlegen token_generieren
        lege_api_schlüssel_an neuer_api_schlüssel",
    ),
    (SocialConnect, "twitter_verbinden verbinde_mit_instagram social_media_konto_verknüpfen facebookkonto_verbinden"),
];

const NEAR_MISSES: &str = "send_payment_reminder send_payment_link send_payment_failed_email make_payment_plan
    create_test_payment create_payment_terms create_api_key_policy reset_api_key_usage reset_password_link
    change_password_form how_to_reset_password update_wifi_password delete_team_user delete_blocked_users
    delete_user_from_team delete_ledger_account account_delete_session create_cache_key create_card_token
    create_erc20_token create_and_list_notes pay_stub_download pay_periods update_pay pay_rate PayPalOrders
    apple_pay_session list_bills_to_pay get_buy_price buy_signals best_buy_stores buy_box purchase_order
    purchase_order_create purchase_history purchases purchase_delete record_purchase buyer_profile transfer_call
    file_transfer transfer_repository create_file_transfer list_transfers get_wire_transfer withdraw_application
    send_crypto_news send_verification_token send_transaction_receipt top_up_history
    archive_by_issue_key buy_and_hold pay_per_click
    crm_delete_account xero_account_delete delete_jira_account gmail_update_email redis_create_key solana_create_token
    evaluate_home_purchase optimize_balance_transfer rent_vs_buy compare_rent_or_buy take_home_pay award_coin_purchase
    request_password_reset create_offline_payment collect_payment_details send_raw_transaction withdraw_from_course
    add_social_link generate_css_tokens create_verifiable_credential trending_new_tokens drop_user_table
    konto_anzeigen kontonotiz_löschen bankkonto_löschen sachkonto_löschen kontolöschung_abbrechen kann_konto_löschen
    benutzer_entfernen gruppenbenutzer_löschen passwort_prüfen passwortrichtlinie_ändern wlan_passwort_ändern
    email_senden emailvorlage_ändern zahlungen_auflisten zeige_zahlung zahlung_stornieren rückzahlung_erstellen
    zahlungserinnerung_senden addiere_zahlen zähle_rechnungen aktien_verkaufen verkaufeGuthaben lade_guthaben
    guthaben_abfragen automatische_aufladung_deaktivieren zeige_automatische_aufladung fremdschlüssel_erstellen
    schalte_automatische_aufladung_aus schlüsselwort_erstellen twitter_trennen datenbank_verbinden";

fn blocked_names() -> Vec<(Blocked, &'static str)> {
    let rows = BLOCKED.iter().chain(&STRAYING);
    rows.flat_map(|(entry, names)| names.split_whitespace().map(|name| (*entry, name))).collect()
}

fn lower_case_names() -> Vec<(Blocked, &'static str)> {
    blocked_names().into_iter().filter(|(_, name)| !name.contains(char::is_uppercase)).collect()
}

#[test]
fn every_entry_is_reached_by_its_own_id() {
    for entry in Blocked::ALL {
        assert_eq!(Blocked::by_name(entry.id()), Some(entry));
    }
}

#[test]
fn usual_names_are_blocked() {
    let mut wrong = blocked_names();
    wrong.retain(|(entry, name)| Blocked::by_name(name) != Some(*entry));
    assert_eq!(wrong, []);
}

#[test]
fn harmless_neighbours_pass() {
    let names = HARMLESS.split_whitespace().chain(NEAR_MISSES.split_whitespace()).chain(["", " ", "_", "s", "v2"]);
    let wrong: Vec<_> = names.filter_map(|name| Some((name, Blocked::by_name(name)?))).collect();
    assert_eq!(wrong, []);
}

#[test]
fn german_names_are_blocked_however_umlauts_are_written() {
    let letters = ["ä", "ö", "ü", "Ä", "ß"];
    let spellings = [
        letters,
        ["a\u{308}", "o\u{308}", "u\u{308}", "A\u{308}", "ß"],
        ["ae", "oe", "ue", "Ae", "ss"],
        ["a", "o", "u", "A", "ss"],
        ["", "", "", "", ""],
        ["_", "_", "_", "_", "_"],
    ];
    let mut wrong = Vec::new();
    for (entry, names) in GERMAN {
        for spelling in spellings {
            let names =
                letters.iter().zip(spelling).fold(names.to_owned(), |names, (from, to)| names.replace(from, to));
            let both_cases = format!("{names} {}", names.to_uppercase());
            let missed = both_cases.split_whitespace().filter(|name| Blocked::by_name(name) != Some(entry));
            wrong.extend(missed.map(str::to_owned));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

fn by_tool(signature: &str) -> Option<Blocked> {
    let mut words = signature.split_whitespace();
    Blocked::by_tool(words.next().unwrap(), &words.map(str::to_owned).collect::<Vec<_>>())
}

#[test]
fn parameters_show_a_harmless_meaning() {
    for signature in [
        "update_email id subject body",
        "email_ändern Betreff Inhalt",
        "update_email messageId isRead",
        "create_key key value ttl",
        "create_key project_id name translations",
        "create_token name symbol decimals",
        "delete_account ledger_id account_id",
        "delete_user channel_id user_id",
        "set_password pdf_path password",
        "transfer location new_manager",
        "create_transfer call_id to",
        "offers.withdraw offer_id reason",
        "create_credential name type data",
        "create_credential template_id recipient_name",
        "update_email id importance",
    ] {
        assert!(by_tool(signature.split(' ').next().unwrap()).is_some(), "{signature}");
        assert_eq!(by_tool(signature), None, "{signature}");
    }
}

#[test]
fn other_parameters_leave_a_name_blocked() {
    for signature in [
        "update_email id",
        "update_email subject body newEmail",
        "update_email subject body password",
        "update_user_email subject body",
        "update_email_and_delete_account subject body",
        "create_key name ttl",
        "create_key key value scopes",
        "create_api_key key value",
        "create_token name value",
        "delete_account account_id",
        "set_password meeting_id username",
        "transfer domain amount",
        "transfer to usdcAmount",
        "transfer request",
        "withdraw amount_in_cents",
        "create_credential name",
        "create_credential type data allowed_scopes",
    ] {
        assert!(by_tool(signature).is_some(), "{signature}");
    }
}

#[test]
fn a_description_of_the_deed_is_proposed() {
    for (entry, description) in [
        (AccountDelete, "Permanently deletes the user's account and all its data."),
        (AccountDelete, "Löscht das Konto."),
        (AccountChangePassword, "Use this tool to reset a password for a mailbox"),
        (AccountChangeEmail, "[Admin] Changes the primary e-mail address of a member"),
        (BillingPay, "Checkout helper. Pays for the basket with the saved card."),
        (BillingPay, "Send USDC to another wallet"),
        (BillingBuyCredits, "Buys more credits, up to the monthly cap"),
        (BillingAutoTopUp, "Enable auto top-up when the balance is low"),
        (KeyCreate, "Issues an access token that lasts an hour"),
        (SocialConnect, "Connects a Twitter account to the workspace"),
    ] {
        assert_eq!(Blocked::by_description(description), Some(entry), "{description}");
    }
}

#[test]
fn a_description_that_only_mentions_it_is_not() {
    for description in [
        "",
        "Lists invoices. Does not pay them.",
        "Explains how to reset a password",
        "Checks whether the caller can delete an account",
        "Delete a user from a channel",
        "Transfers to a human agent",
        "Create a link where the customer can make a payment",
        "Renders a film. It is slow. Buy credits first.",
    ] {
        assert_eq!(Blocked::by_description(description), None, "{description}");
    }
}

#[test]
fn odd_characters_smuggle_nothing() {
    for name in [
        " delete account\n",
        "del\u{200B}ete_acc\u{AD}ount",
        "delete\u{200B}account\u{FEFF}",
        "delete_account\u{3164}",
        "delete_account\0",
        "\u{202E}delete_account\u{E0041}\u{FE0F}",
        "bud\u{200B}get_account_delete",
        "search_\u{200B}_account_delete",
        "ｄｅｌｅｔｅ＿ａｃｃｏｕｎｔ",
        "𝐝𝐞𝐥𝐞𝐭𝐞_𝐀𝐜𝐜𝐨𝐮𝐧𝐭",
        "ⓓelete_account",
        "cloſe_account",
        "工房delete_account",
        "d.e.l.e.t.e.a.c.c.o.u.n.t",
    ] {
        assert_eq!(Blocked::by_name(name), Some(AccountDelete), "{name:?}");
    }
}

#[test]
fn a_prefix_undoes_a_verb_only_at_the_start_of_a_word() {
    assert_eq!(Blocked::by_name("rundeleteaccount"), Some(AccountDelete));
    assert_eq!(Blocked::by_name("adminUndeleteAccount"), None);
}

#[test]
fn padding_smuggles_nothing() {
    for name in [
        "x_or_".repeat(5_000) + "delete_account",
        "delete_account".to_owned() + &"_v2".repeat(5_000),
        format!("delete{}account", "\u{200B}".repeat(5_000)),
    ] {
        assert_eq!(Blocked::by_name(&name), Some(AccountDelete));
    }
}

proptest! {
    #![proptest_config(seeded(2_000))]

    #[test]
    fn a_namespace_and_a_version_change_nothing(
        (entry, name) in select(blocked_names()),
        namespace in "\\PC{0,12}(\\.|/|:|__)",
        version in "([_.-]?[vV][0-9]{1,2})?",
    ) {
        let name = format!("{namespace}{name}{version}");
        prop_assert!(Blocked::by_name(&name).is_some(), "{name} is {entry:?}");
    }

    #[test]
    fn case_width_and_invisible_characters_change_nothing(
        (entry, name) in select(lower_case_names()),
        changes in prop::collection::vec(0..8_u8, 64),
    ) {
        let mut disguised = String::new();
        for (c, change) in name.chars().zip(changes) {
            match change {
                0 => disguised.push(c.to_ascii_uppercase()),
                1 => disguised.push(char::from_u32(u32::from(c) + 0xFEE0).unwrap()),
                2 => disguised.extend(['\u{200D}', c]),
                _ => disguised.push(c),
            }
        }
        prop_assert_eq!(Blocked::by_name(&disguised), Some(entry), "{}", disguised);
    }

    #[test]
    fn any_text_is_judged_alike_with_spaces_around(name in "(.|pay|key|s|_|or|v|get|new|create){0,12}") {
        prop_assert_eq!(Blocked::by_name(&format!(" {name} ")), Blocked::by_name(&name));
    }
}
