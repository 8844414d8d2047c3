//! What users put on tables and views to keep readers from their data is never taken away.

use serde_json::json;

use super::bed::Bed;
use super::conformance::migrate;
use super::records::{id, put, s, set};

const VIEW: &str = "views.every = {}";
const REWRITE: &str = "views.every = {}\nexclude = ['v']";

/// Runs a statement in which `{}` stands for the target's name with this suffix.
async fn alter(bed: &Bed, suffix: &str, statement: &str) {
    let name = format!("{}{suffix}", bed.table);
    bed.warehouse.sql(|syntax| statement.replace("{}", &syntax.table(&name))).await;
}

async fn assert_migration_is_refused(bed: &Bed, what: &str) {
    let error = migrate(&bed.configured(REWRITE)).await.err().unwrap().to_string();
    assert!(error.contains(&format!("the {what} of {}", bed.table)), "{error}");
    assert!(bed.target().await.state.policy.exclude.is_empty());
}

#[tokio::test]
async fn a_protected_view_is_left_as_it_is_on_snowflake() {
    for (protect, what) in [
        ("ALTER VIEW {} MODIFY COLUMN V SET MASKING POLICY hidden", "masking policy"),
        ("ALTER VIEW {} ADD ROW ACCESS POLICY own_rows ON (ID)", "row access policy"),
        ("ALTER VIEW {} SET TAG pii = 'yes'", "tag"),
        ("ALTER VIEW {} SET SECURE", "SECURE setting"),
    ] {
        let bed = Bed::new("snowflake");
        let (writer, view) = (bed.configured(VIEW), format!("{}_every", bed.table));
        writer.commit(&[set(1, "a", "1")]).await;
        alter(&bed, "_every", protect).await;
        writer.commit(&[put(2, id("b"), json!({"w": s("2")}))]).await;
        let found = bed.warehouse.checks().protections(std::slice::from_ref(&view)).await.unwrap();
        assert_eq!(found, [format!("the {what} of {view}")]);
        assert!(bed.target().await.state.status.views.outdated[&view].contains(what));
        assert_migration_is_refused(&bed, what).await;

        alter(&bed, "_every", "DROP VIEW {}").await;
        bed.configured(VIEW).commit(&[set(3, "c", "3")]).await;
        assert_eq!(bed.select("every", "w").await, ["2"]);
        assert!(bed.target().await.state.status.views.outdated.is_empty());
        bed.clean_up().await;
    }
}

#[tokio::test]
async fn a_protected_union_is_left_as_it_is_on_snowflake() {
    let bed = Bed::new("snowflake");
    let union = format!("{}_all", bed.table);
    let writer = bed.configured(&format!("union = '{union}'"));
    writer.commit(&[set(1, "a", "1")]).await;
    alter(&bed, "_all", "ALTER VIEW {} SET SECURE").await;
    writer.commit(&[put(2, id("b"), json!({"w": s("2")}))]).await;
    assert_eq!(
        bed.warehouse.checks().protections(std::slice::from_ref(&union)).await.unwrap().len(),
        1
    );
    assert!(bed.target().await.state.status.views.unions_due.contains(&union));
    alter(&bed, "_all", "DROP VIEW {}").await;
    bed.clean_up().await;
}

async fn a_protected_table_is_not_copied(warehouse: &'static str, protect: &str, what: &str) {
    let bed = Bed::new(warehouse);
    bed.configured(VIEW).commit(&[set(1, "a", "1")]).await;
    alter(&bed, "", protect).await;
    assert_migration_is_refused(&bed, what).await;
    // A migration that replaces no table loses nothing.
    bed.migrate("views.every = {}\nviews.more = {}").await;
    bed.clean_up().await;
}

#[tokio::test]
async fn a_protected_table_is_not_copied_on_snowflake() {
    let protect = "ALTER TABLE {} MODIFY COLUMN V SET MASKING POLICY hidden";
    a_protected_table_is_not_copied("snowflake", protect, "masking policy").await;
}

#[tokio::test]
async fn a_protected_table_is_not_copied_on_bigquery() {
    let protect = "CREATE ROW ACCESS POLICY own_rows ON {} FILTER USING (TRUE)";
    a_protected_table_is_not_copied("bigquery", protect, "row access policy").await;
    let protect = r#"ALTER TABLE {} ALTER COLUMN v SET OPTIONS (data_policies = ["{'name':'p.region-us.hidden'}"])"#;
    a_protected_table_is_not_copied("bigquery", protect, "data policy").await;
}

#[tokio::test]
async fn a_protected_table_is_not_copied_on_synapse() {
    let protect = "ALTER TABLE {} ALTER COLUMN [v] ADD MASKED WITH (FUNCTION = 'default()')";
    a_protected_table_is_not_copied("synapse", protect, "data mask").await;
    a_protected_table_is_not_copied("synapse", "DENY SELECT ON {} TO [interns]", "DENY").await;
}
