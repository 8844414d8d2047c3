//! Converts between our cells and Arrow's arrays.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    LargeBinaryArray, StringArray, TimestampMicrosecondArray,
};
use arrow_schema::DataType;
use compact_str::{ToCompactString, format_compact};
use iceberg::spec::{PrimitiveType, Type};

use crate::base::time::{self, DAY};
use crate::item::{Number, Text};
use crate::target::ColumnType;

/// Format 2 has no type for JSON.
pub fn iceberg_type(kind: ColumnType) -> Type {
    Type::Primitive(match kind {
        ColumnType::Text | ColumnType::Json | ColumnType::Token | ColumnType::Digest => {
            PrimitiveType::String
        }
        ColumnType::Integer => PrimitiveType::Long,
        ColumnType::Decimal { precision, scale } => {
            PrimitiveType::Decimal { precision: precision.into(), scale: scale.into() }
        }
        ColumnType::Float => PrimitiveType::Double,
        ColumnType::Boolean => PrimitiveType::Boolean,
        ColumnType::Binary => PrimitiveType::Binary,
        ColumnType::Date => PrimitiveType::Date,
        ColumnType::Timestamp => PrimitiveType::Timestamptz,
    })
}

/// Each cell was encoded for this very type, so all of them convert.
pub fn to_array<'a>(kind: ColumnType, cells: impl Iterator<Item = Option<&'a str>>) -> ArrayRef {
    // Neighbouring rows often share a time, and parsing one is slow.
    let mut last = ("", None);
    let mut micros = |text: &'a str| {
        if last.0 != text {
            last = (text, time::from_iso(text).map(|instant| instant.micros));
        }
        last.1
    };
    match kind {
        ColumnType::Text | ColumnType::Json | ColumnType::Token | ColumnType::Digest => {
            Arc::new(StringArray::from_iter(cells))
        }
        ColumnType::Integer => {
            Arc::new(Int64Array::from_iter(cells.map(|cell| cell?.parse::<i64>().ok())))
        }
        ColumnType::Float => {
            Arc::new(Float64Array::from_iter(cells.map(|cell| cell?.parse::<f64>().ok())))
        }
        ColumnType::Boolean => {
            Arc::new(BooleanArray::from_iter(cells.map(|cell| Some(cell? == "true"))))
        }
        ColumnType::Binary => {
            Arc::new(LargeBinaryArray::from_iter(cells.map(|cell| hex::decode(cell?).ok())))
        }
        ColumnType::Date => Arc::new(Date32Array::from_iter(
            cells.map(|cell| i32::try_from(micros(cell?)?.div_euclid(DAY)).ok()),
        )),
        ColumnType::Timestamp => {
            let instants = TimestampMicrosecondArray::from_iter(cells.map(|cell| micros(cell?)));
            Arc::new(instants.with_timezone(iceberg::arrow::UTC_TIME_ZONE))
        }
        ColumnType::Decimal { precision, scale } => {
            let units = Decimal128Array::from_iter(
                cells.map(|cell| Number::parse(cell?)?.scaled(scale.into())),
            );
            Arc::new(units.with_data_type(DataType::Decimal128(precision, scale as i8)))
        }
    }
}

/// Returns the cells as they would be encoded, or `None` if the array has another type than `to_array` gives.
pub fn to_cells(kind: ColumnType, array: &dyn Array) -> Option<Vec<Option<Text>>> {
    fn each<T>(
        values: impl IntoIterator<Item = Option<T>>,
        cell: impl Fn(T) -> Option<Text>,
    ) -> Vec<Option<Text>> {
        values.into_iter().map(|value| cell(value?)).collect()
    }
    let number = |text: Text| {
        Some(Number::parse(&text).map_or(text.clone(), |number| number.as_str().into()))
    };
    Some(match kind {
        ColumnType::Text | ColumnType::Json | ColumnType::Token | ColumnType::Digest => {
            each(array.as_string_opt::<i32>()?, |text| Some(text.into()))
        }
        ColumnType::Integer => {
            each(array.as_primitive_opt::<Int64Type>()?, |whole| Some(whole.to_compact_string()))
        }
        ColumnType::Float => each(array.as_primitive_opt::<Float64Type>()?, |double| {
            number(format_compact!("{double:e}"))
        }),
        ColumnType::Boolean => each(array.as_boolean_opt()?, |flag| Some(flag.to_compact_string())),
        ColumnType::Binary => {
            each(array.as_binary_opt::<i64>()?, |bytes| Some(hex::encode(bytes).into()))
        }
        ColumnType::Date => each(array.as_primitive_opt::<Date32Type>()?, |days| {
            Some(time::to_sql(i64::from(days).checked_mul(DAY)?)?.split(' ').next()?.into())
        }),
        ColumnType::Timestamp => {
            each(array.as_primitive_opt::<TimestampMicrosecondType>()?, time::to_sql)
        }
        ColumnType::Decimal { scale, .. } => {
            each(array.as_primitive_opt::<Decimal128Type>()?, |units| {
                number(format_compact!("{units}E-{scale}"))
            })
        }
    })
}
