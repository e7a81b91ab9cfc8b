//! Go's `printf`.

use super::push;
use crate::gotemplate::{
    Dialect, Halt,
    value::{Value, shortest, shown, whole, with_gos_exponent},
};

pub(in crate::gotemplate) enum Printed<'a> {
    Format(&'a str),
    /// With its position and its verb.
    Argument(usize, char, &'a str),
}

pub(super) fn printf(format: &str, arguments: &[Value], dialect: Dialect) -> Result<Value, Halt> {
    let mut printed = String::new();
    pieces(
        format,
        arguments,
        dialect,
        |(Printed::Format(piece) | Printed::Argument(_, _, piece))| push(&mut printed, piece),
    )?;
    Ok(printed.into())
}

/// Go prints what is wrong with the arguments in their place, where a native template fails.
pub(in crate::gotemplate) fn pieces(
    format: &str,
    arguments: &[Value],
    dialect: Dialect,
    mut take: impl FnMut(Printed) -> Result<(), Halt>,
) -> Result<(), Halt> {
    let (mut rest, mut next, is_gos) = (format, 0, dialect == Dialect::Nomad);
    while let Some((before, after)) = rest.split_once('%') {
        take(Printed::Format(before))?;
        let at = after.find(|c: char| !c.is_ascii_digit() && !"-+#. ".contains(c));
        let (flags, mut after) = after.split_at(at.ok_or("a verb must follow %")?);
        if let Some((chosen, verb)) = after.strip_prefix('[').and_then(|it| it.split_once(']')) {
            let chosen = chosen.parse::<usize>().ok().and_then(|it| it.checked_sub(1));
            (next, after) = (chosen.ok_or("arguments are counted from 1")?, verb);
        }
        let mut chars = after.chars();
        match chars.next().unwrap_or_default() {
            '%' => take(Printed::Format("%"))?,
            verb if is_gos && next >= arguments.len() => {
                take(Printed::Format(&format!("%!{verb}(MISSING)")))?
            }
            verb if is_gos && "dobcfeg".contains(verb) && arguments[next].as_float().is_none() => {
                take(Printed::Argument(
                    next,
                    verb,
                    &format!("%!{verb}({})", typed(&arguments[next])),
                ))?;
                next += 1;
            }
            verb => {
                let argument = arguments.get(next).ok_or("an argument is missing")?;
                take(Printed::Argument(next, verb, &formatted(verb, flags, argument)?))?;
                next += 1;
            }
        }
        rest = chars.as_str();
    }
    take(Printed::Format(rest))?;
    if is_gos && next < arguments.len() && !format.contains("%[") {
        let extra: Vec<String> = arguments[next..].iter().map(typed).collect();
        take(Printed::Argument(next, 'v', &format!("%!(EXTRA {})", extra.join(", "))))?;
    }
    Ok(())
}

fn typed(value: &Value) -> String {
    let kind = match value.plain() {
        Value::Nil => "",
        Value::Bool(_) => "bool=",
        Value::Int(_) => "int=",
        Value::Float(_) => "float64=",
        _ => "string=",
    };
    format!("{kind}{}", shown(value))
}

fn formatted(verb: char, written: &str, value: &Value) -> Result<String, Halt> {
    let sizes = written.trim_start_matches(['-', '+', '#', ' ', '0']);
    let has = |flag: char| written[..written.len() - sizes.len()].contains(flag);
    let number = |digits: &str| match digits {
        "" => Ok(0),
        digits => digits.parse::<u8>().map(usize::from).map_err(|_| "a width is at most 255"),
    };
    let (width, precision) = match sizes.split_once('.') {
        Some((width, precision)) => (number(width)?, Some(number(precision)?)),
        None => (number(sizes)?, None),
    };
    let (value, decimals) = (value.plain(), precision.unwrap_or(6));
    let float = || value.as_float().ok_or("that verb needs a number");
    let mut plain = match (verb, &value) {
        ('q', Value::List(items)) => {
            format!("[{}]", items.iter().map(|it| quoted(&shown(it))).collect::<Vec<_>>().join(" "))
        }
        ('q', _) => quoted(&shown(&value)),
        ('s' | 'v', Value::Text(text)) => {
            text.chars().take(precision.unwrap_or(usize::MAX)).collect()
        }
        ('s' | 'v' | 't', _) => shown(&value),
        ('x' | 'X', Value::Text(text)) => text.bytes().map(|byte| format!("{byte:02x}")).collect(),
        ('d' | 'x' | 'X' | 'o' | 'b', _) => {
            let number = whole(&value)?;
            let (sign, size) = (if number < 0 { "-" } else { "" }, number.unsigned_abs());
            let (prefix, digits) = match verb {
                'd' => ("", size.to_string()),
                'o' => ("0", format!("{size:o}")),
                'b' => ("0b", format!("{size:b}")),
                _ => ("0x", format!("{size:x}")),
            };
            let (prefix, least) = (if has('#') { prefix } else { "" }, precision.unwrap_or(0));
            format!("{sign}{prefix}{digits:0>least$}")
        }
        ('c', _) => {
            let code = u32::try_from(whole(&value)?).ok().and_then(char::from_u32);
            code.unwrap_or(char::REPLACEMENT_CHARACTER).into()
        }
        ('f' | 'F', _) => format!("{:.decimals$}", float()?),
        ('e' | 'E', _) => with_gos_exponent(&format!("{:.decimals$e}", float()?)),
        ('g', _) if precision.is_none() => shortest(float()?, -4..6),
        _ => return Err("the verbs are %s, %v, %q, %d, %x, %o, %b, %c, %f, %e, %g and %t".into()),
    };
    if matches!(verb, 'X' | 'E') {
        plain.make_ascii_uppercase();
    }
    let is_number = value.as_float().is_some();
    if is_number && verb != 'v' && !plain.starts_with('-') && (has('+') || has(' ')) {
        plain.insert(0, if has('+') { '+' } else { ' ' });
    }
    let (sign, digits) = plain.split_at(usize::from(is_number && plain.starts_with(['-', '+'])));
    Ok(match (has('-'), has('0')) {
        (true, _) => format!("{plain:<width$}"),
        (_, true) => format!("{sign}{digits:0>0$}", width.saturating_sub(sign.len())),
        _ => format!("{plain:>width$}"),
    })
}

/// As a literal in Go.
pub(super) fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match "\"\\\n\r\t\x07\x08\x0c\x0b".find(c) {
            Some(at) => quoted.extend(['\\', char::from(b"\"\\nrtabfv"[at])]),
            None if c.is_ascii_control() => quoted += &format!("\\x{:02x}", c as u32),
            None if c.is_control() || (c.is_whitespace() && c != ' ') => {
                quoted += &format!("\\u{:04x}", c as u32);
            }
            None => quoted.push(c),
        }
    }
    quoted + "\""
}
