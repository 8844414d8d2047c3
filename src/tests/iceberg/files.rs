//! A table's files stay few, and the values that were removed leave the disk.

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::json;

use super::figure;
use super::scripted::{parquet_files, text_of};
use crate::destination::vendors::iceberg::table::Effort;
use crate::tests::bed::Bed;
use crate::tests::conformance::erase;
use crate::tests::records::{id, put, remove, s, set};

/// Removes every snapshot but the current one of each table, and returns what the files then hold.
pub async fn text_after_expiry(bed: &Bed) -> String {
    let lake = &bed.warehouse.lake().unwrap().bare;
    for name in lake.catalog.list().await.unwrap() {
        let name = crate::destination::vendors::iceberg::tables::from_catalog(&name);
        let load = async || lake.table(&name).await.unwrap().unwrap();
        load()
            .await
            .set_properties([("history.expire.max-snapshot-age-ms".into(), "0".into())].into())
            .await
            .unwrap();
        // A commit's time may be a moment ahead of the clock.
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        assert!(load().await.tidy(Effort::Whole).await.unwrap());
        assert!(load().await.metadata.snapshots().len() <= 1);
    }
    let files = walkdir::WalkDir::new(bed.path("lake")).into_iter().flatten();
    let raw = files.filter_map(|file| {
        Some(String::from_utf8_lossy(&std::fs::read(file.path()).ok()?).into_owned())
    });
    raw.chain(parquet_files(&bed.path("lake")).map(|file| text_of(&file))).collect()
}

#[tokio::test]
async fn many_merges_leave_few_files() {
    let bed = Bed::new("iceberg");
    let writer = bed.writer();
    for step in 1..=40 {
        writer.commit(&[set(step, &(step % 10).to_string(), &step.to_string())]).await;
    }
    let table = bed.iceberg_table().await;
    let files = [figure(&table, "total-data-files"), figure(&table, "total-delete-files")];
    assert!(files[0] <= 7 && files[1] <= 5, "{files:?}");
    text_after_expiry(&bed).await;
    assert_eq!(
        parquet_files(&bed.path("lake").join(&bed.table)).count() as u64,
        files[0] + files[1]
    );
    bed.assert_rows(
        (31..=40)
            .map(|step| json!({"id": (step % 10).to_string(), "v": step.to_string()}))
            .collect(),
    )
    .await;
}

#[tokio::test]
async fn large_files_are_joined_with_their_row_groups_as_they_are() {
    let (bed, mut random) = (Bed::new("iceberg"), fastrand::Rng::with_seed(0));
    let mut record = |key: u32| {
        let noise: String =
            std::iter::repeat_with(|| random.alphanumeric()).take(390_000).collect();
        set(1, &format!("{key:02}"), &noise)
    };
    let (writer, records) = (bed.writer(), Vec::from_iter((0..56).map(&mut record)));
    for part in records.chunks(8) {
        writer.commit(part).await;
    }
    assert_eq!(figure(&bed.iceberg_table().await, "total-data-files"), 1);
    let groups = |file| {
        let reader = SerializedFileReader::new(std::fs::File::open(file).unwrap()).unwrap();
        reader.metadata().num_row_groups()
    };
    assert_eq!(parquet_files(&bed.path("lake")).map(groups).max(), Some(7));
    // The bounds of each group must still lead to its keys.
    writer.commit(&[remove(2, id("00")), set(2, "55", "new")]).await;
    bed.assert_rows_are_of(&[&records[1..55], &[set(2, "55", "new")]].concat()).await;
}

#[tokio::test]
async fn copy_on_write_is_remembered_and_leaves_no_delete_file() {
    let bed = Bed::new("iceberg_copy_on_write");
    bed.writer().commit(&["a", "b", "c"].map(|key| set(1, key, "x"))).await;
    let expected = json!([{"id": "a", "v": "y"}, {"id": "c", "v": "x"}]);
    bed.reopened().check(&[&[set(2, "a", "y"), remove(2, id("b"))]], expected).await;
    let table = bed.iceberg_table().await;
    assert_eq!([figure(&table, "total-delete-files"), figure(&table, "total-records")], [0, 2]);
}

#[tokio::test]
async fn erased_and_excluded_values_go_with_the_old_snapshots() {
    let bed = Bed::new("iceberg");
    let writer = bed.configured("history = true");
    writer
        .commit(&[
            set(1, "gone", "ERASED"),
            put(1, id("k"), json!({"ssn": s("EXCLUDED"), "v": s("KEPT")})),
        ])
        .await;
    writer.commit(&[remove(2, id("gone"))]).await;
    let holds = async || {
        let text = text_after_expiry(&bed).await;
        ["ERASED", "EXCLUDED", "KEPT"].map(|value| text.contains(value))
    };
    assert_eq!(holds().await, [true; 3]);
    erase(&bed, id("gone")).await;
    assert_eq!(holds().await, [false, true, true]);
    bed.migrate("history = true\nexclude = ['ssn']").await;
    assert_eq!(holds().await, [false, false, true]);
}
