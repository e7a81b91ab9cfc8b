//! Amounts as people write them. The arithmetic is exact, and what could mean two things is refused.

use orch_core::Millis;

use crate::problem::quoted;

/// Thousandths of a core, from `0.25`, `2 cores` or `250m`.
pub fn parse_cores(text: &str) -> Result<u64, String> {
    let amount = Amount { text, kind: "a number of cores", examples: "2, 0.25 or 250m" };
    let (number, unit) = amount.single()?;
    let scale = match unit.to_lowercase().as_str() {
        "" | "core" | "cores" | "cpu" | "cpus" | "vcpu" | "vcpus" => 1000,
        "m" if unit == "m" => 1,
        _ => return Err(amount.unreadable()),
    };
    amount.exactly(number, scale, "0.001 cores")
}

/// Thousandths of a GPU, from `0.25` or `2`.
pub fn parse_gpus(text: &str) -> Result<u64, String> {
    let amount = Amount { text, kind: "a number of GPUs", examples: "0.25, 1 or 8" };
    match amount.single()? {
        (number, "") => amount.exactly(number, 1000, "0.001 of a GPU"),
        _ => Err(amount.unreadable()),
    }
}

/// Bytes, from `64MiB` or `64Mi` (powers of 1024), or `64MB` or `64M` (powers of 1000).
pub fn parse_size(text: &str) -> Result<u64, String> {
    let amount = Amount { text, kind: "a size", examples: "64MiB, 1.5GiB or 500MB" };
    let (number, unit) = amount.single()?;
    let unit = unit.to_lowercase();
    let scale = match unit.strip_suffix('b').unwrap_or(&unit).as_bytes() {
        _ if unit.is_empty() && number.digits != 0 => {
            return Err(amount.needs_unit("MiB", "B"));
        }
        b"" | b"byte" | b"bytes" => 1,
        [prefix, binary @ ..] if matches!(binary, b"" | b"i") => {
            let power = b"kmgtp".iter().position(|known| known == prefix);
            let base: u64 = if binary.is_empty() { 1000 } else { 1024 };
            base.pow(power.ok_or_else(|| amount.unreadable())? as u32 + 1)
        }
        _ => return Err(amount.unreadable()),
    };
    if scale == 1 {
        return amount.exactly(number, 1, "a byte");
    }
    number.times(scale).map(|(bytes, _)| bytes).ok_or_else(|| amount.too_large())
}

/// A duration, from `30s`, `500ms`, `1h30m` or `1.5 hours`.
pub fn parse_duration(text: &str) -> Result<Millis, String> {
    let amount = Amount { text, kind: "a duration", examples: "30s, 500ms or 1h30m" };
    let (mut total, mut rest) = (0u64, text);
    loop {
        let first = rest.len() == text.len();
        let (number, unit, after) = amount.term(rest)?;
        let scale = match unit.to_lowercase().as_str() {
            "" if first && after.is_empty() && number.digits == 0 => 1,
            "" if first && after.is_empty() => return Err(amount.needs_unit("s", "ms")),
            "ms" | "msec" | "millisecond" | "milliseconds" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => 1000,
            "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3_600_000,
            "d" | "day" | "days" => 86_400_000,
            "w" | "week" | "weeks" => 604_800_000,
            _ => return Err(amount.unreadable()),
        };
        let part = amount.exactly(number, scale, "a millisecond")?;
        total = total.checked_add(part).ok_or_else(|| amount.too_large())?;
        if after.is_empty() {
            return Ok(Millis(total));
        }
        rest = after;
    }
}

/// `3`, and also `3.0`, `1_000` or `1e3`.
pub(crate) fn parse_whole(text: &str) -> Option<u64> {
    let (number, rest) = Decimal::split(text.trim())?;
    let (whole, exact) = number.times(1)?;
    (exact && rest.is_empty()).then_some(whole)
}

/// `digits` times ten to the `exponent`.
#[derive(Clone, Copy)]
struct Decimal {
    digits: u128,
    exponent: i32,
}

impl Decimal {
    /// The number that `text` starts with, and the rest.
    fn split(text: &str) -> Option<(Decimal, &str)> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let (written, mut rest) = split_while(text, |c| c.is_ascii_digit() || "._".contains(c));
        let written = written.replace('_', "");
        let (whole, fraction) = written.split_once('.').unwrap_or((&written, ""));
        let digits = match format!("{whole}{fraction}").parse::<u128>() {
            Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => {
                fraction.is_empty().then_some(u128::MAX)?
            }
            parsed => parsed.ok()?,
        };
        let mut exponent = -i32::try_from(fraction.len()).ok()?;
        if let Some(after) = rest.strip_prefix(['e', 'E']) {
            let (power, after) = split_while(after, |c| c.is_ascii_digit() || "+-".contains(c));
            exponent = exponent.checked_add(power.parse().ok()?)?;
            rest = after;
        }
        Some((Decimal { digits, exponent }, rest))
    }

    /// The product rounded down, and whether it is exact. None if it is too large.
    fn times(self, scale: u64) -> Option<(u64, bool)> {
        let product = self.digits.checked_mul(scale.into())?;
        let (whole, exact) = match 10u128.checked_pow(self.exponent.unsigned_abs()) {
            power if self.exponent >= 0 => (product.checked_mul(power?)?, true),
            Some(power) => (product / power, product.is_multiple_of(power)),
            None => (0, product == 0),
        };
        Some((whole.try_into().ok()?, exact))
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// A text being read, and the words for what can be wrong with it.
struct Amount<'a> {
    text: &'a str,
    kind: &'static str,
    examples: &'static str,
}

impl<'a> Amount<'a> {
    /// A number, its unit and what follows.
    fn term(&self, text: &'a str) -> Result<(Decimal, &'a str, &'a str), String> {
        let (number, rest) = Decimal::split(text.trim()).ok_or_else(|| self.unreadable())?;
        let (unit, rest) = split_while(rest.trim_start(), char::is_alphabetic);
        Ok((number, unit, rest))
    }

    fn single(&self) -> Result<(Decimal, &'a str), String> {
        match self.term(self.text)? {
            (number, unit, "") => Ok((number, unit)),
            _ => Err(self.unreadable()),
        }
    }

    fn exactly(&self, number: Decimal, scale: u64, step: &str) -> Result<u64, String> {
        match number.times(scale).ok_or_else(|| self.too_large())? {
            (product, true) => Ok(product),
            (_, false) => Err(format!("{} is finer than {step}; round it", quoted(self.text))),
        }
    }

    fn unreadable(&self) -> String {
        let fix = if self.text.contains(',') {
            "use a point for decimals and no comma"
        } else if self.text.trim_start().starts_with('-') {
            "it cannot be negative, so write it"
        } else {
            "write it"
        };
        format!("{} is not {}; {fix} as in {}", quoted(self.text), self.kind, self.examples)
    }

    fn needs_unit(&self, usual: &str, smallest: &str) -> String {
        let with = |unit: &str| quoted(&format!("{}{unit}", self.text.trim()));
        format!("{} needs a unit; write {} or {}", quoted(self.text), with(usual), with(smallest))
    }

    fn too_large(&self) -> String {
        format!("{} is too large for {}", quoted(self.text), self.kind)
    }
}
