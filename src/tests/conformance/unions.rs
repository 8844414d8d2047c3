//! `union`: one view over the targets of a section, which follows their tables and their columns.

use serde_json::{Value, json};

use super::migrating::migrate;
use crate::jobs::drop;
use crate::tests::bed::{Bed, Writer};
use crate::tests::records::{id, n, put, remove, s, set, v};

/// Returns a writer of one tenant's table. The union is the bed's view `all`.
fn tenant(bed: &Bed, name: &str, is_in_union: bool, more: &str) -> Writer {
    let union = if is_in_union { format!("union = '{}_all'", bed.table) } else { String::new() };
    let config = format!("[tables.'{}-*']\ndeletes = 'soft'\n{union}\n{more}", bed.table);
    bed.for_table(&format!("{}-{name}", bed.table)).with_config(&config)
}

/// Returns the union's rows, each with its tenant first.
async fn shown(bed: &Bed, columns: &[(&str, &str)]) -> Value {
    let rows = bed.view("all", &[&[("_skippr_table", "text")], columns].concat()).await;
    serde_json::from_str(&rows.to_string().replace(&format!("{}-", bed.table), "")).unwrap()
}

async fn drop_target(writer: &Writer) {
    let plan = drop::plan(&writer.pipeline, &writer.table, true).await.unwrap();
    drop::run(&writer.pipeline, &plan, true).await.unwrap();
}

pub async fn a_union_follows_its_tables_and_their_columns(bed: &Bed) {
    let quiet =
        put(1, id("1"), json!({"total": n("12.50"), "paid": {"BOOL": true}, "ID": s("other")}));
    tenant(bed, "quiet", false, "")
        .commit(&[quiet, put(1, id("2"), json!({"total": n(100)}))])
        .await;
    let busy = tenant(bed, "busy", true, "");
    busy.commit(&[
        put(1, id("1"), json!({"total": s("ten"), "paid": s("no")})),
        remove(2, id("2")).old(v("x")),
    ])
    .await;
    let columns = [("id", "text"), ("total", "text"), ("paid", "text")];
    let expected = json!([
        ["busy", "1", "ten", "no"],
        ["quiet", "1", "12.5", "true"],
        ["quiet", "2", "100", null]
    ]);
    assert_eq!(shown(bed, &columns).await, expected);

    // A writer without a configuration keeps the union right too.
    let quiet = bed.for_table(&format!("{}-quiet", bed.table)).writer();
    quiet.commit(&[put(3, id("2"), json!({"late": n(7)}))]).await;
    let expected = json!([["busy", null], ["quiet", "7"], ["quiet", null]]);
    assert_eq!(shown(bed, &[("late", "decimal(38,9)")]).await, expected);

    migrate(&tenant(bed, "quiet", true, "exclude = ['late']")).await.unwrap();
    assert_eq!(
        shown(bed, &[("id", "text")]).await,
        json!([["busy", "1"], ["quiet", "1"], ["quiet", "2"]])
    );
    migrate(&tenant(bed, "quiet", false, "exclude = ['late']")).await.unwrap();
    // A function with the earlier configuration does not bring the target back.
    tenant(bed, "quiet", true, "exclude = ['late']").commit(&[set(4, "3", "x")]).await;
    assert_eq!(shown(bed, &[("total", "text")]).await, json!([["busy", "ten"]]));

    drop_target(&busy).await;
    let union = format!("{}_all", bed.table);
    assert!(!bed.warehouse.schema().catalogue_of(vec![union.clone()]).await.unwrap().has(&union));
    drop_target(&quiet).await;
}

pub async fn racing_tenants_all_end_in_the_union(bed: &Bed) {
    let names = ["a", "b", "c"];
    let writers = names.map(|name| tenant(bed, name, true, ""));
    let write = async |(writer, name): (&Writer, &str)| {
        writer.commit(&[put(1, id("k"), json!({name: s("x")}))]).await
    };
    futures_util::future::join_all(writers.iter().zip(names).map(write)).await;
    let expected = json!([["a", "x", null, null], ["b", null, "x", null], ["c", null, null, "x"]]);
    assert_eq!(shown(bed, &names.map(|name| (name, "text"))).await, expected);
    for writer in &writers {
        drop_target(writer).await;
    }
}
