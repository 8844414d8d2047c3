//! `dynamerge init --from-files`, on the layouts of popular libraries and on keys that explain little.

use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::values::typed;

/// Returns what `init` proposes for these items. Asserts that the proposal loads them without a warning.
fn proposed(items: impl IntoIterator<Item = Value>) -> (String, Sandbox) {
    let sandbox = Sandbox::new().with("DYNAMERGE_HASH_KEY", "a key that only tests use");
    sandbox.write(
        "items.json",
        json!({"Items": Vec::from_iter(items.into_iter().map(typed))}).to_string(),
    );
    let text = sandbox.run(&["init", "App", "--from-files", "items.json"]).exits(0).stdout.clone();
    sandbox.write("dynamerge.toml", &text);
    let loaded = sandbox.run(&["backfill", "App", "--from-files", "items.json"]);
    assert!(!loaded.exits(0).stderr.contains("WARN"), "{}{text}", loaded.stderr);
    (text, sandbox)
}

/// Returns each view's name and its number of rows.
fn views(sandbox: &Sandbox) -> Vec<String> {
    let names = sandbox
        .query("SELECT view_name[5:] FROM duckdb_views() WHERE view_name LIKE 'app_%' ORDER BY 1");
    let counted =
        |name: &String| sandbox.query(&format!("SELECT '{name} ' || count(*) FROM app_{name}"));
    names.iter().flat_map(counted).collect()
}

fn count(sandbox: &Sandbox, from: &str) -> String {
    sandbox.query(&format!("SELECT count(*)::TEXT FROM {from}")).concat()
}

#[test]
fn onetables_type_decides_the_kinds_and_its_own_items_stay_out() {
    let schema = json!({"pk": "_schema", "sk": "_schema:Current", "_type": "_Schema", "models": {"Member": {"password": {"type": "string"}}}});
    let (_, sandbox) = proposed([schema].into_iter().chain((0..4).flat_map(|n| {
        let (team, email) = (format!("team#T00{n}"), format!("m{n}@example.org"));
        [
            json!({"pk": team, "sk": "team#", "_type": "Team", "id": format!("T00{n}")}),
            json!({"pk": team, "sk": format!("member#M00{n}"), "_type": "Member", "teamId": format!("T00{n}"), "email": email}),
            json!({"pk": format!("_unique#Member#email#{email}"), "sk": "_unique#", "_type": "_Unique"}),
        ]
    })));
    assert_eq!(views(&sandbox), ["members 4", "teams 4"]);
    assert_eq!(count(&sandbox, "app"), "8");
    assert_eq!(count(&sandbox, "app_teams JOIN app_members USING (team_id)"), "4");
}

#[test]
fn electrodbs_ids_come_from_the_attributes_since_its_keys_are_in_lower_case() {
    let (_, sandbox) = proposed((0..4).flat_map(|n| {
        let (pk, board, card) = (format!("$plan#boardid_b{n}x"), format!("B{n}X"), format!("C{n}X"));
        [
            json!({"pk": pk, "sk": "$board_1", "__edb_e__": "board", "__edb_v__": "1", "boardId": board}),
            json!({"pk": pk, "sk": format!("$card_1#cardid_c{n}x"), "__edb_e__": "card", "__edb_v__": "1",
                "boardId": board, "cardId": card, "steps": [{"done": true}, {"done": false}]}),
        ]
    }));
    assert_eq!(views(&sandbox), ["boards 4", "card_steps 8", "cards 4"]);
    assert_eq!(
        count(
            &sandbox,
            "app_card_steps JOIN app_cards USING (card_id, board_id) WHERE card_id = 'C1X'"
        ),
        "2"
    );
}

#[test]
fn a_credential_in_electrodbs_key_is_hashed_and_the_other_keys_are_not() {
    let (text, sandbox) = proposed((0..4).flat_map(|n| {
        let token = format!("SECRET{n}0123456789abcdef");
        [
            json!({"pk": format!("$app#sessiontoken_{}", token.to_lowercase()), "sk": "$session_1", "__edb_e__": "session", "sessionToken": token}),
            json!({"pk": format!("$app#userid_u{n}"), "sk": "$user_1", "__edb_e__": "user", "userId": format!("U{n}")}),
        ]
    }));
    assert_eq!(count(&sandbox, "app WHERE app::TEXT ILIKE '%secret%'"), "0", "{text}");
    assert_eq!(count(&sandbox, "app WHERE pk = '$app#userid_u1'"), "1");
}

#[test]
fn a_key_that_only_looks_labelled_does_not_split_its_kind() {
    let follow = |n: u8| json!({"PK": format!("FOLLOW#u{}", n % 6), "SK": format!("FOLLOW#u{}", n / 6 * 7), "at": 1});
    assert_eq!(views(&proposed((0..18).map(follow)).1), ["follows 18"]);
    let state = |n: usize| json!({"PK": "DEVICE#1", "SK": format!("{}#{n}", ["NORMAL", "WARNING1", "WARNING2"][n % 3]), "by": "x"});
    assert_eq!(views(&proposed((0..9).map(state)).1), ["devices 9"]);
    let link = |n: usize| json!({"PK": format!("USER#{n}"), "SK": format!("https://example.org/{n}{}", ["#top", ""][n % 2]), "title": "x"});
    assert_eq!(views(&proposed((0..8).map(link)).1), ["users 8"]);
}

#[test]
fn links_in_both_directions_keep_their_labels_although_they_have_no_attributes() {
    let (_, sandbox) = proposed((0..3).flat_map(|n| {
        let (user, car) = (format!("USER#{n}"), format!("CAR#{n}"));
        [
            json!({"PK": user, "SK": "#META#", "bio": "b"}),
            json!({"PK": user, "SK": car}),
            json!({"PK": car, "SK": user}),
        ]
    }));
    assert_eq!(views(&sandbox), ["car_users 3", "cars 3", "users 3"]);
}

#[test]
fn what_the_keys_cannot_tell_apart_is_said() {
    let item = |n: usize| json!({"id": n.to_string(), ["salary", "stock"][n % 2]: 1});
    assert!(proposed((0..8).map(item)).0.contains("may be of several kinds"));

    let (text, _) = proposed((0..3).flat_map(|n| {
        [
            json!({"PK": format!("USER#{n}"), "SK": format!("META#someone{n}"), "username": format!("someone{n}")}),
            json!({"PK": format!("GAME#{n}"), "SK": format!("META#{n}"), "map": "x"}),
            json!({"PK": format!("REPO#o{n}#r{n}"), "SK": "STARS", "stars": 1}),
        ]
    }));
    assert!(text.contains("also fits values of \"SK\" that seem harmless"), "{text}");
    assert!(text.contains("More follows repoId") && text.contains("views.users]"), "{text}");
}

#[test]
fn an_id_is_named_by_what_its_prefix_stands_for_elsewhere() {
    let (text, sandbox) = proposed((0..3).flat_map(|n| {
        [
            json!({"PK": format!("b#{n}"), "SK": format!("b#{n}"), "EntityType": "book", "title": "x"}),
            json!({"PK": format!("l#{n}"), "SK": format!("b#{n}"), "EntityType": "loanItem", "days": 7}),
            json!({"PK": format!("l#{n}"), "SK": format!("bll#{n}"), "EntityType": "bill", "fee": 1}),
        ]
    }));
    assert_eq!(
        count(
            &sandbox,
            "app_books JOIN app_loan_items USING (book_id) JOIN app_bills USING (loan_id) WHERE bill_id > ''"
        ),
        "3"
    );
    assert!(text.contains("assume that \"l\" stands for loan"), "{text}");

    let (_, sandbox) = proposed((0..3).flat_map(|n| {
        [
            json!({"PK": format!("SN#X90{n}"), "SK": "#META#", "deviceId": format!("X90{n}")}),
            json!({"PK": format!("SN#X90{n}"), "SK": format!("ALERT#{n}"), "level": 1}),
        ]
    }));
    assert_eq!(count(&sandbox, "app_devices JOIN app_alerts USING (device_id)"), "3");
}

#[test]
fn a_name_that_the_items_do_not_show_is_said_to_be_unknown() {
    let (text, sandbox) = proposed((0..3).flat_map(|n| {
        [
            json!({"PK": format!("Site:s{n}"), "SK": "meta", "opened": n}),
            json!({"PK": format!("Meter:m{n}"), "SK": format!("2024-01-0{}T00:00:00Z", n + 1), "watts": n}),
        ]
    }));
    assert_eq!(views(&sandbox), ["meter_items 3", "sites 3"]);
    assert!(text.contains("so rename this view"), "{text}");

    let (text, sandbox) = proposed((0..3).flat_map(|n| {
        [
            json!({"PK": "x#1#fan", "SK": format!("x#2{n}")}),
            json!({"PK": "x#1#blocker", "SK": format!("x#3{n}")}),
            json!({"PK": "x#1#song", "SK": format!("s#{n}"), "title": "t"}),
            json!({"PK": format!("x#{n}"), "SK": "info", "bio": "b"}),
        ]
    }));
    assert_eq!(views(&sandbox), ["blockers 3", "fans 3", "songs 3", "x_info 3"]);
    assert_eq!(count(&sandbox, "app_blockers WHERE blocker_id = '31' AND x_id = '1'"), "1");
    assert!(text.contains("does not show what \"x\" stands for"), "{text}");
}

#[test]
fn a_view_is_told_from_a_longer_key_by_the_key_so_later_items_are_not_lost() {
    let order =
        |n: u8| json!({"PK": format!("USER#{n}"), "SK": format!("ORDER#{n}"), "coupon": "x"});
    let part = |n: u8, end: &str| json!({"PK": format!("USER#{n}"), "SK": format!("ORDER#{n}#{end}"), end[..4]: n});
    let (_, sandbox) =
        proposed((0..3).flat_map(|n| [order(n), part(n, "LINE#1"), part(n, "INVOICE")]));
    assert_eq!(views(&sandbox), ["invoices 3", "lines 3", "orders 3"]);
    let later = [
        json!({"PK": "USER#7", "SK": "ORDER#7"}),
        json!({"PK": "USER#7", "SK": "ORDER#7#LINE#1", "coupon": "y"}),
    ];
    sandbox.write("later.json", json!({"Items": later.map(typed)}).to_string());
    let run = sandbox.run(&["backfill", "App", "--from-files", "later.json"]);
    assert!(!run.exits(0).stderr.contains("matched nothing"), "{}", run.stderr);
    assert_eq!(views(&sandbox), ["invoices 3", "lines 4", "orders 4"]);
    assert_eq!(count(&sandbox, "app_orders WHERE order_id = '7'"), "1");
}

#[test]
fn the_edges_of_an_adjacency_list_get_their_own_view_or_none() {
    let items = |node: &'static str| {
        (0..3).flat_map(move |n| {
            let course = |n: u8| format!("COURSE#C00{}", n % 3);
            [
                json!({"PK": course(n), "SK": course(n), node: 1}),
                json!({"PK": course(n), "SK": course(n + 1), "weight": 1}),
            ]
        })
    };
    let (text, sandbox) = proposed(items("credits"));
    assert_eq!(views(&sandbox), ["course_links 3", "courses 3"]);
    assert_eq!(count(&sandbox, "app_course_links WHERE course_id <> other_course_id"), "3");
    assert!(text.contains("The keys also fit another kind of item"), "{text}");

    let (text, sandbox) = proposed(items("weight"));
    assert_eq!(views(&sandbox), ["courses 3"]);
    assert!(text.contains("\"course_link\" (3 of the sampled items) gets no view"), "{text}");
}

#[test]
fn the_copy_of_the_newest_version_is_not_counted_among_the_versions() {
    for end in ["", "_Audit"] {
        let item = move |n: u8| json!({"PK": format!("DOC#{}", n % 2), "SK": format!("v{}{end}", n / 2), "title": "t"});
        assert_eq!(views(&proposed((0..24).map(item)).1), ["doc_versions 22", "docs 2"]);
    }
}

#[test]
fn a_models_facets_name_the_kinds_and_their_ids() {
    let facet = |name: &str, pk: &str, sk: &str| {
        let item =
            |n| typed(json!({"PK": format!("{pk}#{n}"), "SK": format!("{sk}#{n}"), name: n}));
        json!({"FacetName": name, "TableData": Vec::from_iter((0..3).map(item))})
    };
    let facets =
        [facet("Student", "s", "s"), facet("Course", "c", "c"), facet("Enrolment", "s", "c")];
    let keys = json!({"PartitionKey": {"AttributeName": "PK"}, "SortKey": {"AttributeName": "SK"}});
    let sandbox = Sandbox::new();
    sandbox.write(
        "m.json",
        json!({"DataModel": [{"TableName": "App", "KeyAttributes": keys, "TableFacets": facets}]})
            .to_string(),
    );
    sandbox.run(&["init", "--from-files", "m.json", "--write"]).exits(0);
    sandbox.run(&["backfill", "--from-files", "m.json"]).exits(0);
    assert_eq!(views(&sandbox), ["courses 3", "enrolments 3", "students 3"]);
    assert_eq!(
        count(
            &sandbox,
            "app_enrolments JOIN app_students USING (student_id) JOIN app_courses USING (course_id)"
        ),
        "3"
    );
}

#[test]
fn a_credential_is_known_by_its_form_or_by_what_stands_beside_it() {
    let (text, sandbox) = proposed((0..6).flat_map(|n| {
        let (pk, token) = (format!("USER#{n}"), format!("SECRET{n}0123456789abcdef"));
        [
            json!({"PK": pk, "SK": "PROFILE", "pwHash": "SECRET", "privateKeyPem": "SECRET", "smtp": {"pass": "SECRET"},
                "url": "postgres://app:SECRET@db/x", "pan": "4111 1111 1111 1111", "yaml": "---\n:api_key: SECRET0123456789abcdef\n", "site": "https://example.org/@ann", "sortKey": "a",
                "env": [{"name": "DB_PASSWORD", "value": "SECRET"}], "logins": {"ann": {"password": "SECRET"}, "bo": {"password": "SECRET"}}}),
            json!({"PK": pk, "SK": "CREDENTIAL#github", "value": "SECRET"}),
            json!({"PK": format!("SESSION#{token}"), "SK": "META", "sid": token}),
        ]
    }));
    let stored = sandbox.query("SELECT app::TEXT FROM app").concat();
    assert!(!stored.contains("SECRET") && !stored.contains("4111 "), "{text}{stored}");
    assert!(text.contains("logins.*.password") && stored.contains("CREDENTIAL#github"), "{text}");
    assert_eq!(count(&sandbox, "app WHERE site > '' AND sort_key = 'a'"), "6");
    let written = sandbox.run(&[
        "init",
        "App",
        "--from-files",
        "items.json",
        "--write",
        "--config",
        "new.toml",
    ]);
    written.exits(0).prints(&["set DYNAMERGE_HASH_KEY"]);
}

#[test]
fn credentials_are_kept_out_by_the_file_as_it_is_written() {
    let (text, sandbox) = proposed((0..6).flat_map(|n| {
        let mut user = json!({
            "PK": format!("USER#{n}"), "SK": "PROFILE", "passwordHash": "SECRET", "stripeApiKey": "SECRET", "login": "$2b$12$SECRET",
            "tokenCount": 3, "hasPassword": true, "passwordChangedAt": "2024-01-01", "prefs": {"theme": "dark"},
        });
        if n == 0 {
            user["prefs"]["github"] = json!({"refresh_token": "SECRET"});
        }
        [user, json!({"PK": format!("USER#{n}"), "SK": format!("TOKEN#SECRET{n}"), "scope": "all"})]
    }));
    let stored = sandbox.query("SELECT app::TEXT FROM app").concat();
    assert!(!stored.contains("SECRET") && !text.contains("SECRET"), "{text}{stored}");
    assert_eq!(
        count(
            &sandbox,
            "app WHERE token_count = 3 AND has_password AND password_changed_at IS NOT NULL"
        ),
        "6"
    );
}

#[test]
fn a_credential_in_a_key_turns_on_no_hashing_of_personal_data() {
    let (text, sandbox) = proposed((0..6).flat_map(|n| {
        let email = format!("u{n}@example.org");
        [
            json!({"PK": format!("USER#{email}"), "SK": "PROFILE", "email": email}),
            json!({"PK": format!("SESSION#SECRET{n}0123456789abcdef"), "SK": "META"}),
        ]
    }));
    assert_eq!(count(&sandbox, "app WHERE pk LIKE '%SECRET%'"), "0", "{text}");
    assert_eq!(count(&sandbox, "app WHERE pk = 'USER#' || email AND email LIKE '%@%'"), "6");

    // The suggestion works as its comment says.
    let lines = text.lines().filter(|line| !line.starts_with("hash"));
    let edited = lines.map(|line| line.replace("# hash", "hash") + "\n");
    sandbox.write("dynamerge.toml", String::from_iter(edited));
    sandbox.run(&["migrate", "App", "--yes"]).exits(0);
    assert_eq!(count(&sandbox, "app WHERE app::TEXT LIKE '%@%' OR pk LIKE '%SECRET%'"), "0");
    assert_eq!(count(&sandbox, "app"), "12");
}

#[test]
fn a_currency_is_no_token_and_an_address_with_a_login_is_a_credential() {
    let (text, sandbox) = proposed((0..6).map(|n| {
        json!({"id": n.to_string(), "token": (["USDC", "ETH"][n % 2]), "sentryDsn": "SECRET", "database_url": "SECRET",
            "codeVerifier": "SECRET", "doorPin": "SECRET", "bankAccountNumber": "SECRET", "pin": 4})
    }));
    assert_eq!(
        count(&sandbox, "app WHERE token > '' AND pin = 4 AND app::TEXT NOT LIKE '%SECRET%'"),
        "6",
        "{text}"
    );
}

#[test]
fn a_credential_in_a_key_is_hashed_wherever_another_item_repeats_it() {
    let (text, sandbox) = proposed((0..4).flat_map(|n| {
        let id = format!("SECRET{n}0123456789abcdef");
        [
            json!({"PK": format!("USER#{n}"), "SK": format!("SESSION#{id}"), "title": "t"}),
            json!({"PK": format!("USER#{n}"), "SK": format!("INVITE#someone.else{n}@example.org"), "inviteCode": "SECRET"}),
            json!({"PK": format!("CHAT#{id}"), "SK": format!("MESSAGE#{n}"), "body": "b"}),
            json!({"PK": format!("AUDIT#{n}"), "SK": "META", "during": id}),
        ]
    }));
    assert_eq!(count(&sandbox, "app WHERE app::TEXT LIKE '%SECRET%'"), "0", "{text}");
    let joined = "app_sessions JOIN app_messages ON session_id = chat_id JOIN app_audits ON during = chat_id";
    assert_eq!(count(&sandbox, joined), "4");
    assert_eq!(count(&sandbox, "app WHERE sk LIKE '%@%'"), "4");

    let (text, sandbox) =
        proposed((0..4).map(|n| json!({"id": format!("sess:SECRET{n}0123456789abcdef")})));
    assert_eq!(
        count(&sandbox, "app WHERE id LIKE 'sess:%' AND id NOT LIKE '%SECRET%'"),
        "4",
        "{text}"
    );
}

#[test]
fn a_type_that_is_a_property_does_not_split_what_the_keys_call_one_kind() {
    let item = |n: usize, sk: &str, kind: &str| json!({"PK": format!("USER#{n}"), "SK": sk, "type": kind, &sk[..3]: 1});
    let (text, sandbox) = proposed((0..4).flat_map(|n| {
        [
            item(n, "PROFILE", "user"),
            item(n, "CARD#1", ["visa", "amex"][n % 2]),
            item(n, "PAYMENT#1", "debit"),
        ]
    }));
    let later = typed(item(9, "CARD#1", "mastercard"));
    sandbox.write("later.json", later.to_string());
    sandbox.run(&["backfill", "App", "--from-files", "later.json"]).exits(0);
    assert_eq!(views(&sandbox), ["cards 5", "payments 4", "users 4"], "{text}");

    let class = |n: usize| ["app.models.Customer", "app.models.Refund"][n % 2];
    let (_, sandbox) = proposed((0..4).map(|n| json!({"id": n.to_string(), "cls": class(n)})));
    assert_eq!(views(&sandbox), ["customers 2", "refunds 2"]);
}

#[test]
fn a_time_in_a_key_is_not_named_as_an_id_and_a_shared_id_has_one_name() {
    let (text, sandbox) = proposed((0..3).flat_map(|n| {
        let pk = format!("CUSTOMER#name{n}");
        [
            json!({"PK": pk, "SK": pk, "handle": format!("name{n}")}),
            json!({"PK": pk, "SK": format!("INVOICE#2026#0{}#7{n}", n + 1), "total": 1}),
            json!({"PK": format!("{pk}#{n}"), "SK": format!("ALERT#177947661592{n}#a{n}"), "level": 1}),
        ]
    }));
    let joined =
        "app_customers JOIN app_invoices USING (customer_id) JOIN app_alerts USING (customer_id)";
    let named = "handle = 'name1' AND invoice_year = '2026' AND invoice_month = '02' AND invoice_id = '71' AND alert_id = 'a1'";
    assert_eq!(count(&sandbox, &format!("{joined} WHERE {named}")), "1", "{text}");
    assert!(text.contains("does not show what pkPart3 is"), "{text}");
}

#[test]
fn each_level_of_a_hierarchy_gets_its_view() {
    let (text, sandbox) = proposed((0..3).flat_map(|n| {
        [
            json!({"PK": "USER#1", "SK": format!("ORDER#{n}"), "total": 1}),
            json!({"PK": "USER#1", "SK": format!("ORDER#{n}#1"), "sku": "a"}),
            json!({"PK": "USER#1", "SK": format!("ORDER#{n}#2"), "sku": "b"}),
        ]
    }));
    assert_eq!(views(&sandbox), ["order_level_3 6", "orders 3"], "{text}");
    assert!(text.contains("so rename this view"), "{text}");
}

#[test]
fn a_name_is_personal_only_if_it_is_a_persons() {
    let company = |n| json!({"PK": format!("COMPANY#{n}"), "SK": "META", "name": "x", "email": "a@example.org"});
    let order = |n| json!({"PK": format!("COMPANY#{n}"), "SK": format!("ORDER#{n}"), "shipping": {"name": "x", "city": "y"}});
    let (text, _) = proposed((0..3).flat_map(|n| [company(n), order(n)]));
    assert!(text.contains(r#"# hash = ["email", "shipping.name"]"#), "{text}");
    assert!(text.contains("shipping_city") && !text.contains("shipping_name"), "{text}");

    let indexed = |pk: &str, key: &str| json!({"PK": pk, "SK": "META", "GSI1PK": key});
    let (text, _) =
        proposed([indexed("USER#1234", "EMAIL#a@example.org"), indexed("TEAM#1234", "TEAM#1234")]);
    assert!(text.contains("GSI1PK = \"EMAIL#${email}\"") && !text.contains("# hash ="), "{text}");

    let user = |n| json!({"PK": format!("COMPANY#{n}"), "SK": format!("USER#{n}"), "name": "x"});
    let (text, _) = proposed((0..3).flat_map(|n| [company(n), user(n)]));
    assert!(
        text.contains(r#"# hash = ["email"]"#)
            && text.contains("(user) and not in others (company)"),
        "{text}"
    );
}

#[test]
fn a_time_in_two_units_is_read_by_each_values_size() {
    let item =
        |n: u64| json!({"id": n.to_string(), "ttl": 1_800_000_000 * 1000_u64.pow(n as u32 % 2)});
    let (_, sandbox) = proposed((0..6).map(item));
    assert_eq!(sandbox.query("SELECT DISTINCT ttl::TEXT FROM app"), ["2027-01-15 08:00:00"]);
}

#[test]
fn a_model_names_its_tables_and_keys_and_a_scan_may_need_to_be_told() {
    let sandbox = Sandbox::new();
    let items = ["1", "2"].map(|day| typed(json!({"sensor": "a", "day": day})));
    let keys =
        json!({"PartitionKey": {"AttributeName": "sensor"}, "SortKey": {"AttributeName": "day"}});
    let table = |name| json!({"TableName": name, "KeyAttributes": keys, "TableData": items});
    sandbox.write("model.json", json!({"DataModel": [table("Hot"), table("Cold")]}).to_string());
    let wrong = ["init", "--from-files", "model.json", "--write", "--to", "bigquery://project"];
    sandbox.run(&wrong).exits(2).logs(&["PROJECT/DATASET"]);
    let run = sandbox.run(&["init", "--from-files", "model.json", "--write"]);
    run.exits(0).prints(&["2 tables", "dynamerge backfill Cold --from-files model.json"]);
    sandbox.run(&["backfill", "Hot", "--from-files", "model.json"]).exits(0).prints(&["changed 2"]);

    sandbox.write("scan.json", json!({"Items": items}).to_string());
    let init =
        |flags: &[&str]| sandbox.run(&[&["init", "--from-files", "scan.json"], flags].concat());
    init(&[]).exits(2).logs(&["--keys"]);
    init(&["--keys", "sensor"]).exits(2).logs(&["different items", "--keys"]);
    init(&["--keys", "sensor,dya"]).exits(2).logs(&["\"dya\""]);
    init(&["--keys", "sensor,Day"]).exits(2).logs(&["did you mean \"day\"?"]);
    init(&["Readings"]).exits(2).logs(&["put it before --from-files"]);
    init(&["--keys", "sensor, day"])
        .exits(0)
        .logs(&["called \"scan\""])
        .prints(&[r#"keys = ["sensor", "day"]"#]);
}

#[test]
fn a_long_file_that_is_sorted_by_kind_loses_no_kind() {
    let (sandbox, item) = (Sandbox::new(), |sk: String| typed(json!({"PK": "A#1", "SK": sk})));
    let items = (0..500).map(|n| format!("ORDER#{n}")).chain((0..2).map(|n| format!("USER#{n}")));
    sandbox.write("items.json", json!({"Items": Vec::from_iter(items.map(item))}).to_string());
    let run = sandbox.run(&["init", "App", "--from-files", "items.json", "--sample", "5"]);
    run.exits(0).prints(&["a sample of 122 items", "views.users"]);
}
