use serde_json::{Value, json};

use super::*;

fn hinted(name: &str, description: &str, arguments: Value, hint: Option<Hint>) -> Suggestion {
    suggest(&Described { name, description, schema: &json!({"type": "object", "properties": arguments}), hint })
}

fn of(name: &str, description: &str) -> Suggestion {
    suggest(&Described { name, description, schema: &Value::Null, hint: None })
}

#[track_caller]
fn assert_all(level: Level, tools: &[(&str, &str)]) {
    for (name, description) in tools {
        let suggestion = of(name, description);
        assert_eq!(suggestion.level, level, "{name}: {description}: {}", suggestion.reason);
    }
}

#[test]
fn a_name_reads_in_any_spelling() {
    let names = "list_parcels getParcel GetParcelURLs depot.parcels.list depot-search-parcels PARCEL_GET depot_status \
        get_commit commit_get list_deleted_parcels get_pull_request list_depots_and_routes paket_abrufen zeigePakete \
        paketabrufen";
    for name in names.split_whitespace() {
        assert_eq!(of(name, "").level, Level::Read, "{name}");
    }
}

#[test]
fn a_reading_word_does_not_make_a_name_read() {
    let names = "run_query execute_sql get_or_create_user getorcreateuser check_out check_in_guest list_item_for_sale \
        search_and_replace find_replace mark_read read_and_archive add_to_list list_delete list_add_parcel view_create \
        start_search set_status bump_version unresolve_view query query_mysql git_fetch fetch_to_file suggest_edit \
        suchen_und_ersetzen paketÄndern frobnicate";
    for name in names.split_whitespace() {
        assert_eq!(of(name, "").level, Level::Create, "{name}");
    }
}

#[test]
fn the_description_decides_for_a_name_that_is_unclear() {
    assert_all(
        Level::Read,
        &[
            ("parcels", "Returns the parcels of a depot."),
            ("parcels", "[beta] Use this tool to quickly list parcels"),
            ("parcels", "Purpose:\n1. Retrieves parcels"),
            ("parcels", "Performs a full-text search"),
            ("tariffs", "Provides detailed information on tariffs"),
            ("commit_history", "Show the commits of a branch"),
            ("get_update_window", "Get the time of the next update"),
            ("pakete", "Liefert alle Pakete eines Depots."),
            ("pakete", "Pakete eines Depots auflisten"),
        ],
    );
    assert_all(
        Level::Create,
        &[
            ("parcels", "Provides tools to manage parcels"),
            ("commit_history", ""),
            ("close_depot", "Returns the closed depot"),
            ("shuffle_list", "Shuffle the list"),
            ("parcel_status", "Sets the status of a parcel"),
            ("paket", "Legt ein Paket an."),
        ],
    );
}

#[test]
fn a_side_effect_in_the_description_outweighs_a_reading_name() {
    for description in [
        "Creates a parcel",
        "Mark parcel delivered",
        "Get or update a parcel",
        "List, create, or close parcels",
        "Gets the next parcel and removes it from the queue",
        "Get a parcel, creating it if needed",
        "Get a parcel. If there is none, creates one.",
        "Get a parcel. This will also delete its label.",
        "Get a parcel. Its label will be saved in the archive.",
        "Get a parcel. Its label is saved to a file.",
        "Get a parcel, paid via x402",
        "Get the timings of a SQL query",
        "Get a parcel. Costs 2 credits.",
        "Get a parcel. The plan is billed 1 credit per call.",
        "Get a parcel. Note: if it does not exist, it will be created.",
        "Get a parcel and store in the archive",
        "Takes a depot. Execute a GraphQL query against it",
        "Download the label to a local directory",
        "Liest ein Paket und löscht es danach.",
    ] {
        assert_all(Level::Create, &[("get_parcel", description)]);
    }
}

#[test]
fn advice_denials_and_nouns_are_no_side_effects() {
    for description in [
        "Get a parcel. Returns its weight.",
        "Get a parcel. Use its id to delete it, or call update_parcel.",
        "Get a parcel. Set `all` to see more.",
        "Get a parcel. Does not create, change or delete anything.",
        "Get a parcel before you edit and send it",
        "START HERE to see parcels",
        "Get a parcel. Shows its weight, upgrade options and route.",
        "Lists a parcel's scans and updates",
        "Get a parcel with its tags, comments and labels",
        "Get a parcel\nArgs:\n  Deletes are listed too",
    ] {
        assert_all(Level::Read, &[("get_parcel", description)]);
    }
}

#[test]
fn returning_something_is_a_weak_sign() {
    assert_all(
        Level::Create,
        &[
            ("depot_tour", "Returns a URL. Render a video of the depot"),
            ("parcel_audit", "Returns a task ID for polling"),
        ],
    );
    assert_all(Level::Read, &[("parcels", "Returns parcels. Pass a depot. Use it to plan. Set `all` to see more.")]);
}

#[test]
fn getting_what_must_be_made_first_is_no_read() {
    for name in ["get_access_token", "getUploadUrl", "get_checkout_link", "get_text_to_speech"] {
        assert_all(Level::Create, &[(name, "")]);
    }
    assert_all(Level::Create, &[("get_label_url", "Get a presigned URL for uploading a label")]);
    for name in ["get_token", "validate_access_token", "get_user_token_balance", "get_download_url"] {
        assert_all(Level::Read, &[(name, "")]);
    }
    assert_all(Level::Read, &[("access_token", "Get the scopes of the current token")]);
}

#[test]
fn some_verbs_read_or_write_by_their_object() {
    assert_all(Level::Read, &[("get_risk", "Evaluates the risk of a route"), ("delays", "Identify late parcels")]);
    assert_all(
        Level::Create,
        &[
            ("get_value", "Evaluate JavaScript in the page"),
            ("identify_user", "Identify a user"),
            ("recall_message", "Recall a sent message"),
            ("favourite_status", "Favourite (like) a status"),
        ],
    );
}

#[test]
fn computing_a_value_is_reading() {
    assert_all(
        Level::Read,
        &[("convert_weight", "Convert between units"), ("digest", "Generates a SHA-256 hash"), ("format_json", "")],
    );
    assert_all(
        Level::Create,
        &[
            ("convert_lead", "Convert a lead to a customer"),
            ("convert_label", "Convert HTML to a PDF file"),
            ("convert_label", "Convert HTML to Markdown and publish it"),
            ("generate_invoice", ""),
        ],
    );
}

#[test]
fn a_database_query_can_write() {
    assert_all(Level::Create, &[("query", "Query the database"), ("depot_query", "Run a read-only SQL query")]);
    assert_all(Level::Create, &[("search_depot_sql", "")]);
    assert_all(Level::Read, &[("query_parcels", "Query parcels by depot"), ("list_sql_servers", "")]);
    assert_eq!(hinted("query", "Look things up", json!({"sql": {}}), None).level, Level::Create);
    assert_eq!(hinted("find", "", json!({"query": {"description": "A Cypher query"}}), None).level, Level::Create);
    assert_eq!(hinted("find", "", json!({"query": {"description": "Words to find"}}), None).level, Level::Read);
}

#[test]
fn arguments_can_make_a_reading_tool_write() {
    for arguments in [
        json!({"method": {"type": "string"}}),
        json!({"httpMethod": {"enum": ["GET", "POST"]}}),
        json!({"action": {"anyOf": [{"const": "list"}, {"const": "archive"}]}}),
        json!({"operation": {"description": "One of list, rename"}}),
        json!({"options": {"properties": {"output_path": {}}}}),
        json!({"filename": {"description": "Where to save the label"}}),
        json!({"create_if_missing": {"type": "boolean"}}),
        json!({"dryRun": {"type": "boolean"}}),
        json!({"script": {}}),
        json!({"actions": {"type": "array"}}),
        json!({"reset": {"type": "boolean"}}),
    ] {
        assert_eq!(hinted("fetch", "", arguments.clone(), None).level, Level::Create, "{arguments}");
    }
    for arguments in [
        json!({"method": {"enum": ["GET", "HEAD"]}}),
        json!({"action": {"description": "Filter by action", "enum": ["create", "delete"]}}),
        json!({"mode": {"enum": ["clean", "raw"]}}),
        json!({"path": {}, "output_format": {}, "include_deleted": {"type": "boolean"}}),
    ] {
        assert_eq!(hinted("fetch", "", arguments.clone(), None).level, Level::Read, "{arguments}");
    }
}

#[test]
fn references_are_followed_and_may_loop() {
    let schema = json!({
        "properties": {"action": {"$ref": "#/$defs/Action"}, "again": {"$ref": "#"}},
        "$defs": {"Action": {"enum": ["list", "delete"]}},
    });
    let suggestion = suggest(&Described { name: "list_parcels", description: "", schema: &schema, hint: None });
    assert_eq!(suggestion, Suggestion::approved("Its argument \"action\" can be \"delete\"".into()));
}

#[test]
fn a_read_only_hint_yields_only_to_a_plain_sign() {
    let read_only = |name, arguments| hinted(name, "Creates a report", arguments, Some(Hint::ReadOnly));
    assert_eq!(read_only("frobnicate", json!({})).level, Level::Read);
    assert_eq!(read_only("run_query", json!({"sql": {}})).level, Level::Read);
    assert_eq!(read_only("close_depot", json!({})).level, Level::Create);
    assert_eq!(read_only("get_label", json!({"output_path": {}})).level, Level::Create);
    let deleting = read_only("delete_parcel", json!({}));
    assert!(deleting.approval);
    assert_eq!(deleting.reason, "Its server marks it as read-only, but its name says \"delete\".");
}

#[test]
fn a_hint_of_writing_wins() {
    let of = |name, hint| {
        let suggestion = hinted(name, "", json!({}), Some(hint));
        (suggestion.level, suggestion.approval)
    };
    assert_eq!(of("list_parcels", Hint::Writes), (Level::Create, false));
    assert_eq!(of("purge_parcels", Hint::Writes), (Level::Create, true));
    assert_eq!(of("list_parcels", Hint::Destructive), (Level::Create, true));
}

#[test]
fn deleting_and_the_like_need_approval() {
    assert!(of("retire_depot", "Permanently deletes a depot").approval);
    assert!(of("revoke_badge", "").approval);
    assert!(!of("create_parcel", "Create a parcel, which you can delete later").approval);
    assert!(!of("get_manual", "Clear instructions for drivers").approval);
}

#[test]
fn names_that_destroy() {
    let destroying = "delete_parcel parcelDelete depot.purge drop_table drop_view index_drop truncate_log wipe rm \
        clear_history empty_trash move_to_trash bulk_remove batch_delete execute_drop_table list_remove_parcel \
        post_delete upload_delete find_and_delete deleteall reset_database factory_reset kill_and_purge \
        paket_löschen paket_lo\u{308}schen paketloeschen entferneEintrag";
    for name in destroying.split_whitespace() {
        assert!(destroys(name) && writes(name), "{name}");
    }
    let harmless = "get_deleted_items deleteditems list_drops get_drop drag_and_drop drag_drop select_dropdown \
        select_drop_down undelete_x undo_delete restore_from_trash list_trash trash_list list_delete_markers \
        set_delete_protection preview_delete can_delete is_empty reset_zoom dropbox_list drop_pin create_drop";
    for name in harmless.split_whitespace() {
        assert!(!destroys(name), "{name}");
    }
}

#[test]
fn names_that_write() {
    for name in ["addParcel", "post_note", "depot_close", "run_job", "get_or_create", "paket_anlegen", "redeploy"] {
        assert!(writes(name), "{name}");
    }
    for name in ["get_post", "list_updates", "commit_list", "build_status", "return_address", "parcels", ""] {
        assert!(!writes(name), "{name}");
    }
}

#[test]
fn any_text_gives_a_short_plain_reason() {
    assert_eq!(of("list_parcels", "").reason, "Its name says \"list\", and nothing says that it writes.");
    let long = format!("{} the parcel", "a".repeat(1_500));
    let texts = ["", "_", ",", "[", "and", "İßẞ\u{202E}<b> the", &long, &"ä, und ".repeat(500_000)];
    for (name, description) in texts.iter().flat_map(|name| texts.map(|description| (name, description))) {
        let reason = hinted(name, description, json!({*name: {"enum": [description, 1]}, "action": 1}), None).reason;
        assert!(reason.len() < 120 && reason.is_ascii(), "{reason}");
    }
}

/// Takes `name:toolset` pairs, with nothing after the colon for no toolset.
#[track_caller]
fn assert_toolsets(pairs: &str) {
    let (names, expected): (Vec<_>, Vec<_>) = pairs.split_whitespace().filter_map(|it| it.split_once(':')).unzip();
    assert_eq!(toolsets(&names).into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>(), expected);
}

#[test]
fn tools_are_grouped_by_what_they_work_on() {
    assert_toolsets(
        "acme_get_parcel:parcels acme_add_parcel_note:parcels acmeParcelsList:parcels \
         acme_merge_pull_request:pull_requests \
         acme_list_prs:pull_requests acme_create_delivery:deliveries acme_cancel_delivery:deliveries acme_whoami:",
    );
    assert_toolsets("web_click:input web_hover:input web_navigate:navigation web_go_back:navigation web_close:");
    assert_toolsets("paket_anlegen:paket paket_löschen:paket 获取:");
    assert_toolsets("");
}

#[test]
fn the_products_of_one_server_are_kept_apart() {
    let tools = |product| (0..16).map(move |n| format!("{product}_get_note_{n}:{product}_note "));
    assert_toolsets(&tools("desk").chain(tools("wiki")).chain(["desk_ping:desk".into()]).collect::<String>());
}

#[test]
fn toolsets_are_few_valid_and_independent_of_order() {
    for (tools, most) in [(130, 20), (10_000, 1_250)] {
        let names: Vec<String> = (0..tools).map(|n| format!("get_{}{}", "x".repeat(n / 2 % 70), n / 2)).collect();
        let mut names: Vec<&str> = names.iter().map(String::as_str).collect();
        let sets = toolsets(&names);
        let distinct: std::collections::BTreeSet<_> = sets.iter().flatten().collect();
        assert!((1..=most).contains(&distinct.len()) && distinct.iter().all(|name| name.len() <= 64));
        names.reverse();
        assert!(toolsets(&names).iter().rev().eq(&sets));
    }
}
