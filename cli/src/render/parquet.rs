//! A query's rows as a Parquet file. Every column may hold nulls.

use std::sync::Arc;

use anyhow::Result;
use orch_api::{SqlColumn, SqlResult, SqlType, SqlValue};
use orch_core::Timestamp;
use parquet::{
    basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical},
    data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type},
    file::{
        properties::WriterProperties,
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::types::Type,
};

/// Readers share the work by groups of rows.
const GROUP_ROWS: usize = 100_000;

pub(crate) fn encode(SqlResult { columns, rows, .. }: &SqlResult) -> Result<Vec<u8>> {
    let fields = columns.iter().map(field).collect::<Result<_>>()?;
    let schema = Type::group_type_builder("rows").with_fields(fields).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), properties.into())?;
    for rows in rows.chunks(GROUP_ROWS) {
        let (mut group, mut kinds) = (file.next_row_group()?, columns.iter().enumerate());
        while let (Some(writer), Some((place, column))) = (group.next_column()?, kinds.next()) {
            let values = rows.iter().map(|row| row.get(place).unwrap_or(&SqlValue::Null));
            match column.kind {
                SqlType::Integer | SqlType::Time => write::<Int64Type>(writer, values.map(integer)),
                SqlType::Real => write::<DoubleType>(writer, values.map(real)),
                SqlType::Text => write::<ByteArrayType>(writer, values.map(text)),
            }?;
        }
        group.close()?;
    }
    Ok(file.into_inner()?)
}

fn field(SqlColumn { name, kind }: &SqlColumn) -> Result<Arc<Type>> {
    let (physical, logical) = match kind {
        SqlType::Integer => (Physical::INT64, None),
        SqlType::Real => (Physical::DOUBLE, None),
        SqlType::Time => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MILLIS))),
        SqlType::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let builder = Type::primitive_type_builder(name, physical).with_logical_type(logical);
    Ok(builder.with_repetition(Repetition::OPTIONAL).build()?.into())
}

fn write<T: DataType>(
    mut writer: SerializedColumnWriter,
    values: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let mut levels = Vec::new();
    let present: Vec<_> = values.inspect(|it| levels.push(it.is_some().into())).flatten().collect();
    writer.typed::<T>().write_batch(&present, Some(&levels), None)?;
    Ok(writer.close()?)
}

fn integer(value: &SqlValue) -> Option<i64> {
    match value {
        SqlValue::Integer(number) => Some(*number),
        SqlValue::Text(time) => time.parse().ok().map(|time: Timestamp| time.0 as i64),
        SqlValue::Real(_) | SqlValue::Null => None,
    }
}

fn real(value: &SqlValue) -> Option<f64> {
    match value {
        SqlValue::Integer(number) => Some(*number as f64),
        SqlValue::Real(number) => Some(*number),
        SqlValue::Text(_) | SqlValue::Null => None,
    }
}

fn text(value: &SqlValue) -> Option<ByteArray> {
    (*value != SqlValue::Null).then(|| value.to_string().into_bytes().into())
}
