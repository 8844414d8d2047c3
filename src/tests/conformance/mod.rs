//! The conformance suite, which every warehouse must pass. `make certify` runs it against a real account.

mod bulk;
mod concurrent_writers;
pub mod declared_types;
mod encodings;
mod erase_and_prune;
mod failed_migrations;
pub mod filters;
mod hashed_keys;
pub mod history;
mod inbox;
mod include_and_wildcards;
pub mod migrating;
mod order;
mod privacy;
pub mod random_deliveries;
mod renaming;
mod schema_repairs;
mod settling;
mod sweeping;
mod table_settings;
mod ties;
mod unions;
pub mod values;
pub mod views;

pub use erase_and_prune::erase;
pub use failed_migrations::set_lease;
pub use migrating::migrate;
pub use renaming::rename;
pub use sweeping::sweep;

/// Defines each test as `CASE::on_WAREHOUSE`. Tests run in name order, so this spreads the load over the services.
macro_rules! suite {
    ($warehouses:tt [$($file:ident::{$($case:ident),* $(,)?}),* $(,)?]) => {
        $($(suite!(@case $file $case $warehouses);)*)*
    };
    (@case $file:ident $case:ident [$($test:ident: $warehouse:literal),* $(,)?]) => {
        mod $case {
            $(
                #[tokio::test]
                async fn $test() {
                    let bed = crate::tests::bed::Bed::new($warehouse);
                    Box::pin(super::$file::$case(&bed)).await;
                    bed.clean_up().await;
                }
            )*
        }
    };
}

suite!([
    on_duckdb: "duckdb", on_motherduck: "motherduck", on_clickhouse: "clickhouse", on_snowflake: "snowflake",
    on_bigquery: "bigquery", on_synapse: "synapse", on_postgres: "postgres", on_pgbouncer: "pgbouncer",
    on_iceberg: "iceberg", on_s3_tables: "s3_tables",
] [
    bulk::{
        a_bulk_load_keeps_every_guard,
        gathered_rows_do_not_outlast_an_erasure,
    },
    encodings::{
        each_encoding_decodes_or_rescues,
        nested_values_get_columns,
        a_migration_fills_and_keeps_decoded_columns,
    },
    include_and_wildcards::{
        wildcards_reach_every_depth,
        only_what_is_included_is_stored,
        no_declared_column_exposes_a_private_path,
        a_migration_narrows_and_widens,
    },
    filters::{
        an_item_that_stops_passing_leaves_and_one_that_never_passed_leaves_nothing,
        a_snapshot_removes_what_fails_without_the_sweep,
        a_migration_narrows_and_widens_a_filter,
    },
    hashed_keys::{
        a_hashed_key_joins_and_finds_its_row,
        a_key_of_any_type_is_hashed_whole,
        a_migration_hashes_the_stored_keys,
        a_migration_follows_every_change_of_templates,
        a_copy_of_a_private_value_is_refused,
    },
    random_deliveries::{
        random_histories_end_as_the_model,
        random_histories_through_the_inbox,
        random_histories_with_soft_deletes,
        random_histories_keeping_expired_items,
    },
    history::{
        any_delivery_gives_the_same_history,
        a_clock_that_steps_back_changes_no_order,
        a_snapshot_adds_only_what_is_new,
        a_snapshot_under_another_policy_repeats_no_version,
        a_write_that_changes_nothing_makes_no_version,
        a_sweep_ends_a_version,
        migrations_reach_the_history,
    },
    settling::{
        backfills_add_no_rows_and_a_late_change_still_finds_its_place,
        settling_at_any_time_gives_the_same_history,
        erase_and_prune_reach_what_is_settled,
        a_change_with_an_exact_time_is_never_folded,
    },
    erase_and_prune::{
        no_replay_brings_back_what_is_erased,
        a_partition_is_erased_unless_an_item_lives,
        a_live_item_loses_its_past_for_good,
        a_swept_items_own_remove_brings_nothing_back,
        below_the_horizon_no_row_is_made,
        pruning_removes_ended_versions,
        thousands_of_keys_are_erased_with_as_many_requests_as_one,
    },
    renaming::{
        a_rename_moves_everything,
        a_killed_rename_ends_under_one_name,
        a_drop_leaves_what_is_not_the_targets,
    },
    migrating::{
        newly_private_values_are_removed,
        columns_are_renamed_and_retyped,
        the_delete_mode_changes,
        a_refill_must_outrank_what_waited_in_the_inbox,
        a_column_taken_out_of_the_packed_item_needs_a_backfill,
        a_users_column_is_not_taken_over,
        the_plan_counts_values,
        an_encoding_is_added,
        an_older_configuration_follows_the_stored_one,
        a_nested_binary_goes_as_it_would_in_a_live_write,
    },
    failed_migrations::{
        a_killed_migration_is_finished_by_the_next,
        a_killed_migration_lets_writers_go_on,
        a_migration_delays_no_other_merge,
    },
    privacy::{
        near_misses_fail_closed,
        documents_in_text_are_searched,
        base64_is_decoded_and_not_guessed,
    },
    declared_types::{
        times_are_read_or_rescued,
        no_value_is_lost_in_any_type,
    },
    table_settings::{
        private_values_never_leave,
        a_forgotten_configuration_finds_its_target,
        declared_types_hold_or_rescue,
        packed_items_are_one_document,
        schema_reproduces_the_target,
    },
    sweeping::{
        the_audits_keys_choose_rows_both_ways,
        below_the_floor_only_deletes_apply,
        a_soft_sweep_flags_rows_as_deleted,
        the_floor_outlasts_a_dropped_column,
        rows_read_back_as_they_were_encoded,
    },
    order::{
        a_deleted_item_stays_deleted,
        changes_within_one_second,
        a_removed_attribute_becomes_null,
        a_re_enabled_stream_wins_by_time,
        missing_and_millisecond_times,
        kinesis_and_a_stream_agree,
        counts_tell_changed_from_stale,
    },
    ties::{
        the_sequence_decides_when_a_clock_steps_back,
        old_images_order_one_millisecond,
        a_tie_that_nothing_decides_makes_a_backfill_due,
        kinesis_goes_on_from_a_stream_within_a_second,
        a_delete_below_the_horizon_is_not_lost_to_a_row_of_its_second,
        a_change_that_overtakes_a_row_without_links_makes_a_backfill_due,
        a_streams_record_brings_back_nothing_that_was_erased_after_kinesis,
        an_item_that_came_and_went_stays_gone_when_kinesis_follows_the_stream,
    },
    schema_repairs::{
        a_dropped_table_comes_back,
        a_dropped_column_comes_back,
        a_recreated_target_is_noticed,
        a_crash_while_evolving_heals,
        a_newer_stream_makes_a_backfill_due,
    },
    values::{
        nul_outlasts_a_migration,
        number_keys_are_exact,
        text_keys_are_exact,
        binary_keys_are_exact,
        numbers_keep_their_digits,
        a_value_of_another_type_is_rescued,
        rescued_values_and_the_last_load_are_reported,
        awkward_text_stays_data,
        awkward_names_get_their_own_columns,
        a_table_named_order,
        documents_and_sets,
        a_largest_item_lands,
        a_largest_batch_lands,
        thousands_of_attributes_are_kept,
    },
    concurrent_writers::{
        an_old_layout_leaves_no_stale_column,
        racing_writers_agree,
        racing_claims_agree,
    },
]);

// These need views, an inbox table or renames, or they tamper with statements.
suite!([
    on_duckdb: "duckdb", on_motherduck: "motherduck", on_clickhouse: "clickhouse", on_snowflake: "snowflake",
    on_bigquery: "bigquery", on_synapse: "synapse", on_postgres: "postgres", on_pgbouncer: "pgbouncer",
] [
    bulk::{a_large_part_is_one_write},
    views::{
        templates_take_keys_apart,
        no_character_has_a_meaning_of_its_own,
        each_member_is_a_row,
        a_view_waits_for_its_attribute,
        a_view_that_cannot_be_replaced_stops_no_write,
        a_number_in_a_member_gets_its_closest_reading,
    },
    filters::{tables_and_views_take_the_same_tests},
    unions::{
        a_union_follows_its_tables_and_their_columns,
        racing_tenants_all_end_in_the_union,
    },
    history::{
        a_view_has_a_history,
        a_killed_migration_gains_or_keeps_a_whole_history,
    },
    settling::{a_settled_column_that_is_dropped_makes_a_backfill_due},
    inbox::{
        appends_wait_for_a_merge,
        a_rejected_append_holds_up_no_other,
        a_merge_removes_only_what_it_consumed,
        an_oversized_batch_merges_only_itself,
        objects_in_s3_are_merged_with_one_merge,
    },
    failed_migrations::{
        a_failed_migration_lets_writers_go_on,
        a_missing_staging_is_not_taken_for_swapped,
        a_truncated_result_fails_the_read,
        a_copy_that_lacks_rows_is_not_swapped_in,
        an_illegible_rescued_value_stops_the_copy,
        a_migration_that_lost_its_lease_changes_no_table,
        no_copy_outlives_the_state_that_names_it,
        a_lost_connection_does_not_end_the_copy,
    },
    table_settings::{views_choose_live_rows_by_key},
    schema_repairs::{
        a_lagging_catalogue_is_not_taken_for_damage,
        what_is_not_ours_is_refused,
        a_steady_batch_costs_no_ddl,
        a_rejected_record_is_found_by_halving,
        halving_is_bounded,
    },
    concurrent_writers::{a_narrower_table_from_another_writer_is_not_taken_for_damage},
]);
