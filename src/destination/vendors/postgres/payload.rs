//! Sends rows ahead of the statements that read them, inside their transaction.

use std::pin::pin;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::SinkExt;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use super::dialect::setting_name;
use crate::destination::sql::script::stage_name;
use crate::destination::sql::{Payload, field_name, list};
use crate::target::Row;

/// COPY's binary format: a signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// The size of a COPY message. The client's own writer sends every 4 KB, and its task wake-ups cost more than the rows.
const MESSAGE_BYTES: usize = 256 << 10;

pub async fn send(client: &Client, position: usize, payload: &Payload) -> Result<(), Error> {
    if let Payload::Table { slots, rows } = payload {
        return copy(client, &stage_name(position), slots, rows).await;
    }
    // The statement is unnamed, since a pooler may hand a named one to another client.
    let set = format!("SELECT set_config('{}', $1, true) IS NULL", setting_name(position));
    client.execute_typed(&set, &[(&payload.json(), Type::TEXT)]).await.map(drop)
}

/// Copies rows into a temporary table. The COPY is a named statement, but is closed before the transaction ends.
async fn copy(client: &Client, table: &str, slots: &[usize], rows: &[Row]) -> Result<(), Error> {
    let columns = list(slots, |slot| format!("{} text", field_name(*slot)));
    client.batch_execute(&format!("CREATE TEMP TABLE {table} ({columns}) ON COMMIT DROP")).await?;
    let copy = format!("COPY pg_temp.{table} FROM STDIN (FORMAT binary)");
    let (mut sink, mut message) =
        (pin!(client.copy_in::<_, Bytes>(&copy).await?), BytesMut::from(HEADER));
    for row in rows {
        message.put_i16(slots.len() as i16);
        for cell in slots.iter().map(|slot| row[*slot].as_deref()) {
            message.put_i32(cell.map_or(-1, |text| text.len() as i32));
            message.put_slice(cell.unwrap_or_default().as_bytes());
        }
        if message.len() >= MESSAGE_BYTES {
            sink.send(message.split().freeze()).await?;
        }
    }
    message.put_i16(-1);
    sink.send(message.freeze()).await?;
    sink.finish().await.map(drop)
}
