//! Rewords the TOML parser's errors so that they name the fix.

/// Common synonyms of settings, types and encodings, for which the nearest spelling would be a misleading suggestion.
const OTHER_WORDS: [(&str, &[&str]); 14] = [
    ("destination", &["to", "url", "warehouse"]),
    ("name", &["stack", "stack_name"]),
    ("where", &["filter", "filters"]),
    ("seconds", &["s", "sec", "secs", "epoch", "unix"]),
    ("milliseconds", &["ms", "millis"]),
    ("microseconds", &["us", "micros"]),
    ("nanoseconds", &["ns", "nanos"]),
    ("gzip", &["gz"]),
    ("text", &["json", "string", "str", "varchar"]),
    ("integer", &["int", "bigint", "long"]),
    ("decimal(p,s)", &["number", "numeric"]),
    ("float", &["double"]),
    ("timestamp", &["datetime", "timestamptz"]),
    ("json", &["map", "list", "array", "object", "variant"]),
];
/// A type or an encoding that is less similar than this is not suggested, since a wrong one would load without error.
const LEAST_LIKENESS: f64 = 0.8;

/// `line` is the line of the file that the message is about.
pub fn reworded(message: &str, line: &str) -> String {
    let setting = line.split('=').next().unwrap_or_default().trim();
    if let Some(fix) = misplaced(setting).filter(|_| message.starts_with("unknown field")) {
        return format!("`{setting}` {fix}");
    }
    match line.trim() {
        _ if setting == "tables" && message.contains("expected a map") => {
            return "a list of `tables` belongs under a line [project]".to_owned();
        }
        fence if fence.starts_with("```") => {
            return "this line is Markdown, not TOML; remove it, and the one like it at the end"
                .to_owned();
        }
        _ if line.split(['"', '\'']).next().is_some_and(|start| start.contains('\u{a0}')) => {
            return "this line has a non-breaking space, as text from a web page may; type it again".to_owned();
        }
        header if header.starts_with("[[") => {
            return "write a section's name in single brackets".to_owned();
        }
        header
            if header.starts_with("[tables.")
                && header.contains('*')
                && !header.contains(['"', '\'']) =>
        {
            return r#"write a pattern in quotes, as in [tables."*"]"#.to_owned();
        }
        header if header.starts_with("[project.") => {
            return "a file holds one project; put each other one in a file of its own, and name that with --config".to_owned();
        }
        _ => {}
    }
    if setting == "auto_backfill_gb" && message.starts_with("invalid") {
        return "`auto_backfill_gb` takes a whole number of gigabytes without quotes, such as 100"
            .to_owned();
    }
    if setting == "deletes" && message.starts_with("wanted string") {
        return r#"`deletes` takes "hard" or "soft""#.to_owned();
    }
    if message.starts_with("duplicate key") {
        return format!("`{setting}` stands twice; keep one, and move into it what the other has");
    }
    if message.contains("invalid type: string") && message.contains("expected a boolean") {
        return format!("`{setting}` takes true or false, without quotes");
    }
    let example = match setting {
        "where" => Some(r#"a table of tests, such as { tenant = { not = "test" } }"#),
        "hash_parts" => Some(r#"a table of templates, such as { SK = "USER#${email}" }"#),
        _ => None,
    };
    if let Some(example) = example.filter(|_| message.contains("expected a map")) {
        return format!("`{setting}` takes {example}");
    }
    let message = message
        .trim()
        .replace("unknown field", "unknown key")
        .replace("unknown variant", "unknown value")
        .replace("expected a sequence", r#"expected a list, such as ["name"]"#);
    let is_setting = matches!(setting, "deletes" | "target" | "union" | "audit_every");
    if message.contains("expected a type, or")
        || (is_setting && message.starts_with("unknown type"))
    {
        return format!("{message}; a setting of the table goes above its [….columns] line");
    }
    nearest(&message)
        .map_or(message.clone(), |nearest| format!("{message}; did you mean `{nearest}`?"))
}

/// Returns what to do about a setting that exists, but not where it was found.
fn misplaced(setting: &str) -> Option<&'static str> {
    Some(match setting {
        "secret" | "password" | "token" => {
            "must not stand in this file; keep its value in Secrets Manager and write `secret_arn` under [project], or set DYNAMERGE_SECRET"
        }
        "hash_key" => {
            "must not stand in this file; keep its value in Secrets Manager and write `hash_key_arn` under [project], or set DYNAMERGE_HASH_KEY"
        }
        "destination" | "secret_arn" | "hash_key_arn" | "region" | "merge_every" => {
            "belongs under a line [project]"
        }
        "exclude" | "include" | "hash" | "history" | "deletes" | "inbox" => {
            "is a setting of a table; put it right under [tables.NAME], or under [tables.\"*\"] for all tables that have no section of their own"
        }
        "profile" => {
            "differs from person to person, so it cannot stand in this file; pass --profile, or set AWS_PROFILE"
        }
        _ => return None,
    })
}

/// Returns the expected word nearest to the unknown one in serde's "unknown field `x`, expected one of `a`, `b`".
fn nearest(message: &str) -> Option<&str> {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let wrong = quoted
        .next()
        .filter(|wrong| message.starts_with("unknown") && wrong.len() < 100)?
        .to_lowercase();
    let likeness = |known: &str| {
        let is_other_word =
            OTHER_WORDS.iter().any(|(word, others)| *word == known && others.contains(&&*wrong));
        if is_other_word { 1.0 } else { strsim::jaro_winkler(&wrong, known) }
    };
    let is_reading = message.starts_with("unknown type") || message.starts_with("unknown encoding");
    let nearest = quoted.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest.filter(|nearest| !is_reading || likeness(nearest) >= LEAST_LIKENESS)
}
