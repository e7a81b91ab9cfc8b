//! Values as text and back: `format`, JSON, YAML and URL queries.

use serde_json::Value;

use super::value::{entries, fitting, flag, from_float, number, parse_number, text, whole};
use crate::{problem::Faults, read::yaml};

pub(super) fn format(pattern: &str, arguments: &[Value]) -> Result<String, String> {
    let (mut result, mut rest, mut next) = (String::new(), pattern, 0);
    while let Some((before, after)) = rest.split_once('%') {
        result.push_str(before);
        let end =
            after.find(|c: char| c.is_ascii_alphabetic() || c == '%').ok_or("a % has no verb")?;
        let (mut flags, verb) = (&after[..end], char::from(after.as_bytes()[end]));
        rest = &after[end + 1..];
        if verb == '%' {
            result.push('%');
            continue;
        }
        if let Some((others, index)) = flags.strip_suffix(']').and_then(|it| it.split_once('[')) {
            let index = index.parse().ok().and_then(|index: usize| index.checked_sub(1));
            (flags, next) = (others, index.ok_or("an index starts at 1")?);
        }
        result += &field(flags, verb, arguments.get(next).ok_or("there are too few arguments")?)?;
        fitting(result.len())?;
        next += 1;
    }
    Ok(result + rest)
}

fn field(written: &str, verb: char, value: &Value) -> Result<String, String> {
    let sizes = written.trim_start_matches(['-', '+', '0', ' ', '#']);
    let flags = &written[..written.len() - sizes.len()];
    let size = |digits: &str| match digits {
        "" => Ok(0),
        digits => digits.parse::<u16>().map(usize::from).map_err(|_| "that is not a width"),
    };
    let (width, precision) = match sizes.split_once('.') {
        Some((width, precision)) => (size(width)?, Some(size(precision)?)),
        None => (size(sizes)?, None),
    };
    let mut shown = match verb {
        'v' => text(value).ok().filter(|_| !flags.contains('#')).unwrap_or_else(|| json(value)),
        's' => text(value)?.chars().take(precision.unwrap_or(usize::MAX)).collect(),
        'q' => json(&text(value)?.into()),
        't' => flag(value)?.to_string(),
        'd' => whole(value)?.to_string(),
        'b' => format!("{}{:b}", sign(value)?, whole(value)?.unsigned_abs()),
        'o' => format!("{}{:o}", sign(value)?, whole(value)?.unsigned_abs()),
        'x' => format!("{}{:x}", sign(value)?, whole(value)?.unsigned_abs()),
        'X' => format!("{}{:X}", sign(value)?, whole(value)?.unsigned_abs()),
        'e' => scientific(number(value)?, precision.or(Some(6))),
        'E' => scientific(number(value)?, precision.or(Some(6))).to_uppercase(),
        'G' => compact(number(value)?, precision).to_uppercase(),
        'f' => format!("{:.*}", precision.unwrap_or(6), number(value)?),
        'g' => compact(number(value)?, precision),
        _ => return Err(format!("%{verb} is not supported")),
    };
    let plus = ['+', ' '].into_iter().find(|it| flags.contains(*it));
    if let Some(plus) = plus.filter(|_| !"vsqt".contains(verb) && !shown.starts_with('-')) {
        shown.insert(0, plus);
    }
    let missing = width.saturating_sub(shown.chars().count());
    let (at, fill) = match (flags.contains('-'), flags.contains('0')) {
        (true, _) => (shown.len(), " "),
        (_, true) => (usize::from(shown.starts_with(['-', '+'])), "0"),
        _ => (0, " "),
    };
    shown.insert_str(at, &fill.repeat(missing));
    Ok(shown)
}

fn sign(value: &Value) -> Result<&'static str, String> {
    Ok(if whole(value)? < 0 { "-" } else { "" })
}

/// With a sign and at least two digits in the exponent.
fn scientific(number: f64, precision: Option<usize>) -> String {
    let shown = precision.map_or(format!("{number:e}"), |digits| format!("{number:.digits$e}"));
    let (digits, exponent) = shown.split_once('e').unwrap_or_default();
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

/// `%g`, whose precision counts all digits.
fn compact(number: f64, precision: Option<usize>) -> String {
    let rounded = |digits: usize| scientific(number, Some(digits.max(1) - 1)).parse().ok();
    let number = precision.and_then(rounded).unwrap_or(number);
    let limit = 10_f64.powi(precision.map_or(21, |digits| digits.max(1) as i32));
    match number == 0.0 || (1e-4..limit).contains(&number.abs()) {
        true => number.to_string(),
        false => scientific(number, None),
    }
}

pub(super) fn format_list(arguments: &[Value]) -> Result<Value, String> {
    let (pattern, columns) = (text(&arguments[0])?, &arguments[1..]);
    let mut lengths = columns.iter().filter_map(Value::as_array).map(Vec::len);
    let rows = lengths.next().unwrap_or(1);
    if lengths.any(|length| length != rows) {
        return Err("the lists differ in length".into());
    }
    let repeated = columns.iter().filter(|it| !it.is_array()).map(|it| it.to_string().len());
    let mut bytes = fitting(rows * (pattern.len() + repeated.sum::<usize>()))?;
    let line = |row: usize| {
        let cells: Vec<Value> =
            columns.iter().map(|it| it.get(row).unwrap_or(it).clone()).collect();
        let line = format(&pattern, &cells)?;
        bytes = fitting(bytes + line.len())?;
        Ok(Value::from(line))
    };
    (0..rows).map(line).collect()
}

/// As Go writes it: keys in order, and nothing that means something in HTML.
pub(super) fn json(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(json)).join(",")),
        Value::Object(fields) => {
            let sorted = std::collections::BTreeMap::from_iter(fields);
            let field =
                |(name, it): (&String, _)| format!("{}:{}", json(&name.as_str().into()), json(it));
            format!("{{{}}}", Vec::from_iter(sorted.into_iter().map(field)).join(","))
        }
        Value::String(_) => ['<', '>', '&', '\u{2028}', '\u{2029}']
            .into_iter()
            .fold(value.to_string(), |all, c| all.replace(c, &format!("\\u{:04x}", u32::from(c)))),
        _ => text(value).unwrap_or_else(|_| value.to_string()),
    }
}

pub(super) fn from_json(text: &str) -> Result<Value, String> {
    fn in_one_form(value: Value) -> Value {
        match value {
            Value::Array(items) => items.into_iter().map(in_one_form).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(name, it)| (name, in_one_form(it))).collect()
            }
            _ if value.is_f64() => number(&value).and_then(from_float).unwrap_or(value),
            _ => value,
        }
    }
    serde_json::from_str(text).map(in_one_form).map_err(|why| why.to_string())
}

/// One map for each row under the header.
pub(super) fn from_csv(text: &str) -> Result<Value, String> {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let names = reader.headers().map_err(|why| why.to_string())?.clone();
    if names.is_empty() || std::collections::BTreeSet::from_iter(&names).len() < names.len() {
        return Err("the first line must give each column a name of its own".into());
    }
    let row = |(before, row): (usize, csv::Result<csv::StringRecord>)| {
        fitting(before * names.as_slice().len())?;
        Ok(names.iter().zip(&row.map_err(|why| why.to_string())?).collect::<Value>())
    };
    reader.records().enumerate().map(row).collect()
}

pub(super) fn yaml(value: &Value) -> String {
    yaml_lines(value).iter().map(|line| format!("{line}\n")).collect()
}

fn yaml_lines(value: &Value) -> Vec<String> {
    let inside = |value: &Value| entries(value.clone()).ok().filter(|all| !all.is_empty());
    let Some(all) = inside(value) else { return yaml_scalar(value) };
    let mut lines = Vec::new();
    for (key, item) in all {
        let inner = yaml_lines(&item).into_iter();
        let below = if item.is_string() { "" } else { "  " };
        if value.is_array() {
            let margins = std::iter::once("- ").chain(std::iter::repeat(below));
            lines.extend(margins.zip(inner).map(|(margin, line)| format!("{margin}{line}")));
        } else if inside(&item).is_none() {
            let margins =
                std::iter::once(format!("{key}: ")).chain(std::iter::repeat(String::new()));
            lines.extend(margins.zip(inner).map(|(margin, line)| margin + &line));
        } else {
            lines.push(format!("{key}:"));
            let margin = if item.is_array() { "" } else { "  " };
            lines.extend(inner.map(|line| format!("{margin}{line}")));
        }
    }
    lines
}

/// A text of several plain lines is a block.
fn yaml_scalar(value: &Value) -> Vec<String> {
    let is_plain =
        |line: &str| !line.is_empty() && !line.ends_with(' ') && !line.contains(char::is_control);
    let whole =
        value.as_str().filter(|it| it.contains('\n') && !it.starts_with(' ')).unwrap_or_default();
    let (header, body) = whole.strip_suffix('\n').map_or(("|-", whole), |body| ("|", body));
    match body.split('\n').all(is_plain) {
        true => [header.into()]
            .into_iter()
            .chain(body.split('\n').map(|it| format!("  {it}")))
            .collect(),
        false => vec![value.to_string()],
    }
}

pub(super) fn from_yaml(text: &str) -> Result<Value, String> {
    let mut faults = Faults::default();
    match yaml::parse(text, &mut faults).as_deref() {
        Ok([]) => Ok(Value::Null),
        Ok([document]) if faults.is_empty() => Ok(from_node(document)),
        Ok(_) => Err("that is not one valid YAML document".into()),
        Err(fault) => Err(format!("the YAML is wrong on its line {}", fault.at.line)),
    }
}

pub(in crate::nomad) fn from_node(node: &yaml::Node) -> Value {
    match &node.value {
        _ if node.is_null() || node.is_blank() => Value::Null,
        yaml::Value::Scalar { text, plain: true } => from_plain(text),
        yaml::Value::Scalar { text, .. } => (**text).into(),
        yaml::Value::List(items) => items.iter().map(from_node).collect(),
        yaml::Value::Map(fields) => {
            fields.iter().map(|it| (&*it.key, from_node(&it.value))).collect()
        }
    }
}

/// By the rules of YAML 1.1.
fn from_plain(text: &str) -> Value {
    let is_among = |words: &str| words.split(' ').any(|word| word == text);
    let in_base = |prefix, base| i64::from_str_radix(text.strip_prefix(prefix)?, base).ok();
    let date = text.parse::<jiff::civil::Date>().ok().filter(|it| it.to_string() == text);
    if is_among("true True TRUE y Y yes Yes YES on On ON") {
        true.into()
    } else if is_among("false False FALSE n N no No NO off Off OFF") {
        false.into()
    } else if let Some(number) = in_base("0x", 16).or(in_base("0o", 8)) {
        number.into()
    } else if let Some(date) = date {
        format!("{date}T00:00:00Z").into()
    } else {
        parse_number(text).unwrap_or_else(|_| text.into())
    }
}

pub(in crate::nomad) fn in_query(text: &str) -> String {
    let spelled = |byte: u8| match byte {
        b' ' => "+".into(),
        _ if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(spelled).collect()
}
