//! Commits that race or break off, and tables that another engine has made or changed.

use iceberg::TableUpdate;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, FormatVersion, Manifest, ManifestContentType,
    ManifestWriterBuilder, Operation, Transform, UnboundPartitionSpec,
};
use serde_json::json;

use crate::base::time;
use crate::destination::vendors::iceberg::catalog::Commit;
use crate::destination::vendors::iceberg::table::schema_of;
use crate::target::{ColumnType, Field};
use crate::tests::bed::{Bed, on_engine};
use crate::tests::conformance::{erase, set_lease};
use crate::tests::faults::{Fault, dying_after, inject};
use crate::tests::records::{bare, id, put, remove, s, set};

/// The delete finds no row, so only its empty commit keeps the put out.
#[tokio::test]
async fn a_put_that_has_missed_a_tombstone_leaves_no_row() {
    let bed = Bed::new("iceberg");
    bed.writer().commit(&[set(1, "other", "x")]).await;
    let (rival, mut is_first) = (bed.clone(), true);
    let overtaken = inject(&bed.warehouse, move |script| {
        if script.carries("ghost") && std::mem::take(&mut is_first) {
            on_engine(async || rival.writer().commit(&[remove(3, id("k"))]).await);
        }
        Fault::None
    });
    assert_eq!(bed.writer_on(overtaken, None).commit(&[set(2, "k", "ghost")]).await.retries, 1);
    bed.assert_rows(json!([{"id": "other", "v": "x"}])).await;
}

#[tokio::test]
async fn a_kill_between_any_two_commits_loses_nothing() {
    for calls in 0.. {
        let (bed, section) = (Bed::new("iceberg"), Some("history = true"));
        bed.writer_on(bed.warehouse.clone(), section)
            .commit(&[set(1, "gone", "x"), set(1, "k", "x")])
            .await;
        let batch = [remove(3, id("gone")), set(3, "k", "y")];
        let has_survived = bed
            .writer_on(dying_after(&bed.warehouse, calls), section)
            .apply(&batch)
            .await
            .failures
            .is_empty();
        if !has_survived {
            bed.writer().commit(&batch).await;
        }
        bed.check(&[&[set(2, "gone", "late")]], json!([{"id": "k", "v": "y"}])).await;
        assert_eq!(
            bed.versions("id", "v").await,
            ["gone late 2..3", "gone x 1..2", "k x 1..3", "k y 3.."]
        );
        if has_survived {
            return assert!(calls > 4);
        }
    }
}

/// Another engine's compaction checks only `overwrite` and `delete` snapshots for deletes that it has not seen.
#[tokio::test]
async fn a_snapshot_with_deletes_is_labelled_overwrite() {
    let bed = Bed::new("iceberg");
    bed.writer().commit(&[set(1, "a", "x"), set(1, "b", "x")]).await;
    let steps = [
        (set(1, "k", "x"), Operation::Append),
        (set(2, "a", "y"), Operation::Overwrite),
        (remove(3, id("k")), Operation::Overwrite),
    ];
    for (record, operation) in steps {
        bed.writer().commit(&[record]).await;
        assert_eq!(
            bed.iceberg_table().await.metadata.current_snapshot().unwrap().summary().operation,
            operation
        );
    }
}

#[tokio::test]
async fn columns_keep_their_field_ids() {
    let bed = Bed::new("iceberg");
    let ids = async || {
        let table = bed.iceberg_table().await;
        ["id", "v", "w"].map(|name| table.metadata.current_schema().field_id_by_name(name))
    };
    bed.writer().commit(&[set(1, "a", "x")]).await;
    let [key, first, None] = ids().await else { panic!("w exists already") };
    bed.writer().commit(&[put(2, id("b"), json!({"w": s("1")}))]).await;
    let added = ids().await;
    assert!(added[..2] == [key, first] && added[2] > first);
    // Old files must not be read with a new type.
    bed.migrate("columns.w = 'integer'").await;
    let retyped = ids().await;
    assert!(retyped[..2] == [key, first] && retyped[2] > added[2]);
}

#[tokio::test]
async fn a_table_that_we_did_not_make_is_never_altered() {
    let bed = Bed::new("iceberg");
    let schema = schema_of(&[&Field::new(0, "id", ColumnType::Text)]).unwrap();
    bed.warehouse
        .lake()
        .unwrap()
        .bare
        .catalog
        .create(&bed.table, schema, Default::default())
        .await
        .unwrap();
    let before = bed.iceberg_table().await.metadata;
    let refusal = bed.writer().refusal(&[bare(1, "k")]).await;
    assert!(refusal.contains("dynamerge did not make it"), "{refusal}");
    bed.warehouse.admin(None).drop_tables(std::slice::from_ref(&bed.table)).await.unwrap();
    assert_eq!(bed.iceberg_table().await.metadata, before);
}

#[tokio::test]
async fn what_we_cannot_write_is_refused_by_name() {
    for cause in ["format version 3", "a partition spec, with the field part"] {
        let bed = Bed::new("iceberg");
        bed.writer().commit(&[bare(1, "k")]).await;
        let key =
            bed.iceberg_table().await.metadata.current_schema().field_id_by_name("id").unwrap();
        let spec = UnboundPartitionSpec::builder()
            .add_partition_field(key, "part", Transform::Bucket(4))
            .unwrap()
            .build();
        let updates = match cause.contains("format") {
            true => vec![TableUpdate::UpgradeFormatVersion { format_version: FormatVersion::V3 }],
            false => {
                vec![TableUpdate::AddSpec { spec }, TableUpdate::SetDefaultSpec { spec_id: -1 }]
            }
        };
        let catalog = &bed.warehouse.lake().unwrap().bare.catalog;
        catalog
            .commit(&bed.table, Commit { requirements: Vec::new(), updates })
            .await
            .unwrap()
            .unwrap();
        let refusal = bed.writer().refusal(&[bare(2, "k")]).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn equality_deletes_are_refused_by_name() {
    let bed = Bed::new("iceberg");
    bed.check(&[&[bare(1, "a"), bare(1, "k")], &[remove(2, id("k"))]], json!([{"id": "a"}])).await;
    let has_deletes = |path: &std::path::PathBuf| {
        let manifest = Manifest::parse_avro(&std::fs::read(path).unwrap());
        manifest.is_ok_and(|manifest| manifest.metadata().content == ManifestContentType::Deletes)
    };
    let files = std::fs::read_dir(bed.path("lake").join(&bed.table).join("metadata")).unwrap();
    let mut paths = files.map(|file| file.unwrap().path());
    let path =
        paths.find(|path| path.extension() == Some("avro".as_ref()) && has_deletes(path)).unwrap();

    let (metadata, memory) = (bed.iceberg_table().await.metadata, FileIO::new_with_memory());
    let (schema, spec) =
        (metadata.current_schema().clone(), metadata.default_partition_spec().as_ref().clone());
    let mut writer =
        ManifestWriterBuilder::new(memory.new_output("/m").unwrap(), Some(1), schema, spec)
            .build_v2_deletes();
    let mut file = DataFileBuilder::default();
    file.content(DataContentType::EqualityDeletes)
        .equality_ids(Some(vec![1]))
        .file_path("/theirs".into());
    file.file_format(DataFileFormat::Parquet)
        .record_count(1)
        .file_size_in_bytes(1)
        .partition_spec_id(0);
    writer.add_file(file.build().unwrap(), -1).unwrap();
    writer.write_manifest_file().await.unwrap();
    std::fs::write(path, memory.new_input("/m").unwrap().read().await.unwrap()).unwrap();
    assert!(bed.reopened().writer().refusal(&[bare(3, "k")]).await.contains("equality deletes"));
}

#[tokio::test]
async fn a_rewrite_that_outlasts_a_renewal_of_its_lease_lands() {
    let bed = Bed::new("iceberg");
    bed.check(
        &[&[set(1, "gone", "SECRET"), set(1, "k", "stays")], &[remove(2, id("gone"))]],
        json!([{"id": "k", "v": "stays"}]),
    )
    .await;
    let (holder, mut rewrites) = (bed.clone(), 0);
    let mut slow = bed.clone();
    slow.warehouse = inject(&bed.warehouse, move |script| {
        if script.carries("stays") {
            rewrites += 1;
            assert_eq!(rewrites, 1, "the file is written again");
            on_engine(async || set_lease(&holder, Some(time::now() + time::MINUTE)).await);
        }
        Fault::None
    });
    erase(&slow, id("gone")).await;
    assert!(!bed.all_text().await.contains("SECRET"));
    bed.assert_rows(json!([{"id": "k", "v": "stays"}])).await;
}
