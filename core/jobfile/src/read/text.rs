//! From a file's bytes to text, however an editor saved it.

use crate::{
    MAX_FILE_BYTES,
    problem::{Fault, Position},
};

/// The text, with `\n` for every kind of line break.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Fault> {
    if bytes.len() > MAX_FILE_BYTES {
        let limit = orch_core::format_bytes(MAX_FILE_BYTES as u64);
        let message = format!("the file is too large: the limit is {limit}");
        return Err(Fault::new(Position::START, message));
    }
    decode_any_size(bytes)
}

pub(crate) fn decode_any_size(bytes: &[u8]) -> Result<String, Fault> {
    let (text, whole) = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            (valid.to_owned(), valid.len() == bytes.len())
        }
    };
    // Files that were joined with `cat` have a byte order mark in the middle.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    if !whole {
        let fault = Fault::new(Position::after(&text), "this is not UTF-8 or UTF-16 text");
        return Err(fault.suggest("save the file as UTF-8"));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The text up to the first error, and whether that is all of it.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (String, bool) {
    let (pairs, odd) = bytes.as_chunks();
    let chars = char::decode_utf16(pairs.iter().copied().map(unit));
    let text: String = chars.map_while(Result::ok).collect();
    let whole = odd.is_empty() && text.encode_utf16().count() == pairs.len();
    (text, whole)
}
