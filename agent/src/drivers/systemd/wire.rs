//! D-Bus messages as bytes: method calls out, and anything in.

use serde_json::{Map, Value};

pub(super) const FIXED_HEADER_BYTES: usize = 16;
const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// The specification's limit on containers within containers.
const MAX_DEPTH: usize = 64;

const METHOD_CALL: u8 = 1;
const PATH: u8 = 1;
const INTERFACE: u8 = 2;
const MEMBER: u8 = 3;
const ERROR_NAME: u8 = 4;
const REPLY_SERIAL: u8 = 5;
const DESTINATION: u8 = 6;
const SIGNATURE: u8 = 8;

pub(super) struct Call<'a> {
    pub destination: &'a str,
    pub path: &'a str,
    pub interface: &'a str,
    pub member: &'a str,
    pub texts: &'a [&'a str],
    /// An argument after the texts.
    pub number: Option<i32>,
}

impl Call<'_> {
    pub(super) fn encode(&self, serial: u32) -> Vec<u8> {
        let mut body = Vec::new();
        self.texts.iter().for_each(|text| put_text(&mut body, text));
        self.number.iter().for_each(|number| put_number(&mut body, *number as u32));
        let signature = "s".repeat(self.texts.len()) + self.number.map_or("", |_| "i");
        // It starts at a multiple of 8 in the message, so it can be aligned by itself.
        let mut fields = Vec::new();
        for (code, kind, text) in [
            (PATH, b'o', self.path),
            (INTERFACE, b's', self.interface),
            (MEMBER, b's', self.member),
            (DESTINATION, b's', self.destination),
        ] {
            fields.extend([code, 1, kind, 0]);
            put_text(&mut fields, text);
            pad(&mut fields, 8);
        }
        fields.extend([SIGNATURE, 1, b'g', 0, signature.len() as u8]);
        fields.extend(signature.bytes().chain([0]));
        let mut message = vec![b'l', METHOD_CALL, 0, 1];
        for number in [body.len() as u32, serial, fields.len() as u32] {
            put_number(&mut message, number);
        }
        message.extend(fields);
        pad(&mut message, 8);
        message.extend(body);
        message
    }
}

fn pad(bytes: &mut Vec<u8>, alignment: usize) {
    bytes.resize(bytes.len().next_multiple_of(alignment), 0);
}

fn put_number(bytes: &mut Vec<u8>, number: u32) {
    pad(bytes, 4);
    bytes.extend(number.to_le_bytes());
}

fn put_text(bytes: &mut Vec<u8>, text: &str) {
    put_number(bytes, text.len() as u32);
    bytes.extend(text.bytes().chain([0]));
}

/// Values have JSON's shapes: a structure is a list, and a variant is what it holds.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Message {
    /// The serial of the call that it answers.
    pub answers: Option<u64>,
    pub is_error: bool,
    pub member: Value,
    pub body: Value,
}

impl Message {
    /// The length of the whole message, from its fixed header.
    pub(super) fn length(header: &[u8]) -> Option<usize> {
        let mut reader = Reader::of(header);
        let [_, body, _, fields] = [(); 4].map(|()| reader.number(4));
        let length = FIXED_HEADER_BYTES as u64 + fields?.next_multiple_of(8) + body?;
        usize::try_from(length).ok().filter(|length| *length <= MAX_MESSAGE_BYTES)
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Message> {
        let mut reader = Reader { at: FIXED_HEADER_BYTES - 4, ..Reader::of(bytes) };
        let fields = reader.value(b"a(yv)", 0)?;
        let field = |code: u8| fields.as_array()?.iter().find(|it| it[0] == code)?.get(1);
        let signature = field(SIGNATURE).and_then(Value::as_str).unwrap_or_default();
        Some(Message {
            answers: field(REPLY_SERIAL).and_then(Value::as_u64),
            is_error: field(ERROR_NAME).is_some(),
            member: field(MEMBER).cloned().unwrap_or_default(),
            body: reader.structure(signature.as_bytes(), 0)?,
        })
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    is_big_endian: bool,
}

impl<'a> Reader<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        Reader { bytes, at: 0, is_big_endian: bytes.first() == Some(&b'B') }
    }

    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let taken = self.bytes.get(self.at..self.at.checked_add(count)?)?;
        self.at += count;
        Some(taken)
    }

    fn number(&mut self, width: usize) -> Option<u64> {
        self.at = self.at.next_multiple_of(width);
        let (bytes, push) =
            (self.take(width)?.iter(), |sum, byte: &u8| sum << 8 | u64::from(*byte));
        Some(if self.is_big_endian { bytes.fold(0, push) } else { bytes.rev().fold(0, push) })
    }

    fn text(&mut self, length_width: usize) -> Option<&'a [u8]> {
        let length = self.number(length_width)? as usize;
        self.take(length.checked_add(1)?)?.get(..length)
    }

    /// `kind` is the signature of one complete type.
    fn value(&mut self, kind: &[u8], depth: usize) -> Option<Value> {
        let depth = Some(depth + 1).filter(|depth| *depth <= MAX_DEPTH)?;
        Some(match kind {
            [b'y'] => self.number(1)?.into(),
            [b'q'] => self.number(2)?.into(),
            [b'u' | b'h'] => self.number(4)?.into(),
            [b't'] => self.number(8)?.into(),
            [b'n'] => (self.number(2)? as i16).into(),
            [b'i'] => (self.number(4)? as i32).into(),
            [b'x'] => (self.number(8)? as i64).into(),
            [b'd'] => f64::from_bits(self.number(8)?).into(),
            [b'b'] => (self.number(4)? != 0).into(),
            [b's' | b'o'] => String::from_utf8_lossy(self.text(4)?).into(),
            [b'g'] => String::from_utf8_lossy(self.text(1)?).into(),
            [b'v'] => self.text(1).and_then(|held| self.value(held, depth))?,
            [b'a', element @ ..] => self.array(element, depth)?,
            [b'(' | b'{', members @ .., _] if !members.is_empty() => {
                self.structure(members, depth)?
            }
            _ => return None,
        })
    }

    fn structure(&mut self, mut members: &[u8], depth: usize) -> Option<Value> {
        self.at = self.at.next_multiple_of(8);
        let mut values = Vec::new();
        while !members.is_empty() {
            let (kind, rest) = members.split_at(first_type_length(members)?);
            values.push(self.value(kind, depth)?);
            members = rest;
        }
        Some(values.into())
    }

    fn array(&mut self, element: &[u8], depth: usize) -> Option<Value> {
        let length = self.number(4)? as usize;
        if b"txd({".contains(element.first()?) {
            self.at = self.at.next_multiple_of(8);
        }
        let (end, mut values) = (self.at.checked_add(length)?, Vec::new());
        while self.at < end {
            values.push(self.value(element, depth)?);
        }
        if !element.starts_with(b"{s") {
            return Some(values.into());
        }
        let entry = |mut pair: Value| Some((pair[0].as_str()?.to_owned(), pair.get_mut(1)?.take()));
        Some(values.into_iter().map(entry).collect::<Option<Map<_, _>>>()?.into())
    }
}

fn first_type_length(signature: &[u8]) -> Option<usize> {
    let mut open = 0;
    let last = signature.iter().position(|code| {
        open += i32::from(b"({".contains(code)) - i32::from(b")}".contains(code));
        open == 0 && *code != b'a'
    });
    Some(last? + 1)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_message_is_read_back_and_no_damage_to_it_panics() {
        let (destination, path, interface, member) = ("a.b", "/c", "d.e", "Kill");
        let texts = &["web.service", "main"];
        let bytes =
            Call { destination, path, interface, member, texts, number: Some(-9) }.encode(7);
        assert_eq!(Message::length(&bytes), Some(bytes.len()));
        assert_eq!(Message::decode(&bytes).unwrap().body, json!(["web.service", "main", -9]));
        for at in 0..bytes.len() {
            assert_eq!(Message::decode(&bytes[..at]), None);
            for byte in *b"\0\xffa(){v" {
                let damaged = [&bytes[..at], &[byte], &bytes[at + 1..]].concat();
                let _ = (Message::length(&damaged), Message::decode(&damaged));
            }
        }
    }
}
