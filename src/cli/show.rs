//! `dynamerge show`

use super::arguments::Show;
use super::{Output, Verdict};
use crate::base::error::{Error, Result};
use crate::base::words::counted;
use crate::destination::{RowSet, collect_into};
use crate::item::{Value, push_json_string};
use crate::pipeline::Pipeline;
use crate::target::{Field, Row, Target, cell_to_value, slot};

const DEFAULT_ROWS: u64 = 40;
const CELL_WIDTH: usize = 60;

pub async fn run(pipeline: &Pipeline, options: Show, output: &Output) -> Result<Verdict> {
    let mut has_printed = false;
    let show = async || {
        if has_printed {
            return Err(Error::fatal(
                "the read was interrupted, so the rows above are not all; run it again",
            ));
        }
        let target = pipeline.registry.find(options.table.name()?).await?;
        let catalogue = pipeline.schema().catalogue(&target).await?;
        let reads = pipeline.reads();
        if output.is_json {
            let fields = target.row_fields();
            let mut print = async |page: Vec<Row>| {
                has_printed = true;
                page.iter().try_for_each(|row| output.json(&to_json(&fields, row)))
            };
            let live = RowSet::Live { limit: options.limit };
            return reads.read_whole(&target, &catalogue, live, &mut print).await.map(drop);
        }
        let limit = options.limit.unwrap_or(DEFAULT_ROWS);
        let mut rows = Vec::new();
        let first = RowSet::Live { limit: Some(limit + 1) };
        reads.read_whole(&target, &catalogue, first, &mut collect_into(&mut rows)).await?;
        let has_more = rows.len() as u64 > limit;
        rows.truncate(rows.len() - usize::from(has_more));
        print_table(&target, &rows, output)?;
        let count = counted(rows.len() as u64, "row");
        if has_more {
            return output.text(&format!("{count} shown; --limit or --json shows more"));
        }
        output.text(&count)
    };
    pipeline.retry.run(show).await.map(|()| Verdict::Done)
}

fn to_json(fields: &[&Field], row: &Row) -> String {
    let mut json = String::new();
    for field in fields {
        json.push(if json.is_empty() { '{' } else { ',' });
        push_json_string(&mut json, &field.name);
        json.push(':');
        json.push_str(&cell_to_value(&row[field.slot], field.kind).to_plain_json());
    }
    json + "}"
}

fn print_table(target: &Target, rows: &[Row], output: &Output) -> Result<()> {
    let rescued =
        Some(target.rescued()).filter(|field| rows.iter().any(|row| row[field.slot].is_some()));
    let ours = [target.field(slot::CHANGED_AT)].into_iter().chain(rescued);
    let fields: Vec<_> =
        target.key_columns().iter().chain(target.data_fields()).chain(ours).collect();
    let text = |field: &Field, row: &Row| {
        let text = match cell_to_value(&row[field.slot], field.kind) {
            Value::Null => return "NULL".to_owned(),
            value => value.to_text(),
        };
        match text.char_indices().nth(CELL_WIDTH) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text.into(),
        }
    };
    let header: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
    let cells = |row| fields.iter().map(|field| text(field, row)).collect();
    output.table(&header, rows.iter().map(cells).collect())
}
