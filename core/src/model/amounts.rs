//! Amounts by dimension as the log and the API write them, where devices are counted whole.

use std::{borrow::Cow, collections::BTreeMap, ops::Deref};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::gpu;
use crate::{Dimension, Name};

/// In the units of a [`Load`](crate::Load), and with its keys as they were written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Amounts(BTreeMap<Dimension, u64>);

/// Has no fraction unless it needs one.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(untagged, expecting = "an amount is a number")]
enum Number {
    Whole(u64),
    Decimal(f64),
}

impl Number {
    fn of_thousandths(millis: u64) -> Number {
        match millis % 1000 {
            0 => Number::Whole(millis / 1000),
            _ if millis == u64::MAX => Number::Whole(millis),
            _ => Number::Decimal(millis as f64 / 1000.0),
        }
    }

    fn thousandths<E: Error>(self) -> Result<u64, E> {
        match self {
            Number::Whole(count) => Ok(count.saturating_mul(1000)),
            Number::Decimal(count) if count >= 0.0 => Ok((count * 1000.0).round() as u64),
            Number::Decimal(_) => Err(E::custom("a count of devices cannot be negative")),
        }
    }
}

impl Amounts {
    pub const fn new() -> Self {
        Amounts(BTreeMap::new())
    }

    /// GPUs are found under either of their names.
    pub fn get(&self, dimension: &Dimension) -> Option<&u64> {
        let is_gpu = |it: &Dimension| matches!(it, Dimension::Device(kind) if gpu::is_gpu(kind));
        match is_gpu(dimension) {
            true => self.0.iter().filter(|(it, _)| is_gpu(it)).map(|(_, amount)| amount).min(),
            false => self.0.get(dimension),
        }
    }

    pub fn insert(&mut self, dimension: Dimension, amount: u64) -> Option<u64> {
        self.0.insert(dimension, amount)
    }

    pub fn has_part_of_a_device(&self) -> bool {
        self.numbers().any(|(_, number)| matches!(number, Number::Decimal(_)))
    }

    fn numbers(&self) -> impl Iterator<Item = (&Dimension, Number)> {
        self.0.iter().map(|(dimension, amount)| match dimension {
            Dimension::Device(_) => (dimension, Number::of_thousandths(*amount)),
            _ => (dimension, Number::Whole(*amount)),
        })
    }
}

impl Deref for Amounts {
    type Target = BTreeMap<Dimension, u64>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl FromIterator<(Dimension, u64)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (Dimension, u64)>>(amounts: I) -> Self {
        Amounts(amounts.into_iter().collect())
    }
}

impl Serialize for Amounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.numbers())
    }
}

impl<'de> Deserialize<'de> for Amounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = |(dimension, number): (Dimension, Number)| match (&dimension, number) {
            (Dimension::Device(_), _) => Ok((dimension, number.thousandths()?)),
            (_, Number::Whole(amount)) => Ok((dimension, amount)),
            _ => {
                Err(Error::custom(format!("{dimension} takes a whole number that is not negative")))
            }
        };
        BTreeMap::deserialize(deserializer)?.into_iter().map(read).collect()
    }
}

impl JsonSchema for Amounts {
    fn schema_name() -> Cow<'static, str> {
        "Amounts".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "additionalProperties": {"type": "number", "minimum": 0},
            "description": "`cpu` in thousandths of a core, `memory` and `disk` in bytes, and a \
                            count for each kind of device, which can have a fraction."
        })
    }
}

/// The stored form of a load's devices.
pub(super) mod of_devices {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(
        millis: &BTreeMap<Name, u64>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_map(millis.iter().map(|(kind, it)| (kind, Number::of_thousandths(*it))))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<Name, u64>, D::Error> {
        let mut millis = BTreeMap::new();
        for (kind, number) in BTreeMap::<Name, Number>::deserialize(deserializer)? {
            *millis.entry(gpu::counted_as(&kind).clone()).or_default() +=
                number.thousandths::<D::Error>()?;
        }
        Ok(millis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_devices_are_stored_as_format_1_has_them() {
        let old = BTreeMap::from([("cpu", 1500_u64), ("fpga", u64::MAX), ("nvidia.com/gpu", 2)]);
        let bytes = rmp_serde::to_vec_named(&old).unwrap();
        let amounts: Amounts = rmp_serde::from_slice(&bytes).unwrap();
        assert_eq!(amounts.get(&gpu::DIMENSION), Some(&2000));
        assert_eq!(rmp_serde::to_vec_named(&amounts).unwrap(), bytes);

        let part = Amounts::from_iter([(gpu::DIMENSION, 2251)]);
        assert_eq!(part, rmp_serde::from_slice(&rmp_serde::to_vec_named(&part).unwrap()).unwrap());
    }
}
