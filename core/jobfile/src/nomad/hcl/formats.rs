//! Values as text and back: `format`, JSON, YAML and URL queries.

use serde_json::Value;

use super::value::{entries, fitting, flag, number, parse_number, text, whole};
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
        'b' => format!("{:b}", whole(value)?),
        'o' => format!("{:o}", whole(value)?),
        'x' => format!("{:x}", whole(value)?),
        'X' => format!("{:X}", whole(value)?),
        'f' => format!("{:.*}", precision.unwrap_or(6), number(value)?),
        'g' => number(value)?.to_string(),
        _ => return Err(format!("%{verb} is not supported")),
    };
    if flags.contains('+') && "dfg".contains(verb) && !shown.starts_with('-') {
        shown.insert(0, '+');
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
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    sorted.to_string().replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026")
}

pub(super) fn yaml(value: &Value) -> String {
    yaml_lines(value).iter().map(|line| format!("{line}\n")).collect()
}

fn yaml_lines(value: &Value) -> Vec<String> {
    let inside = |value: &Value| entries(value.clone()).ok().filter(|all| !all.is_empty());
    let Some(all) = inside(value) else { return vec![value.to_string()] };
    let mut lines = Vec::new();
    for (key, item) in all {
        let inner = yaml_lines(&item).into_iter();
        if value.is_array() {
            let margins = std::iter::once("- ").chain(std::iter::repeat("  "));
            lines.extend(margins.zip(inner).map(|(margin, line)| format!("{margin}{line}")));
        } else if inside(&item).is_none() {
            lines.push(format!("{key}: {item}"));
        } else {
            lines.push(format!("{key}:"));
            let margin = if item.is_array() { "" } else { "  " };
            lines.extend(inner.map(|line| format!("{margin}{line}")));
        }
    }
    lines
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
        yaml::Value::Scalar { text, plain: true } => match text.parse::<bool>() {
            Ok(flag) => flag.into(),
            Err(_) => parse_number(text).unwrap_or_else(|_| (**text).into()),
        },
        yaml::Value::Scalar { text, .. } => (**text).into(),
        yaml::Value::List(items) => items.iter().map(from_node).collect(),
        yaml::Value::Map(fields) => {
            fields.iter().map(|it| (&*it.key, from_node(&it.value))).collect()
        }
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
