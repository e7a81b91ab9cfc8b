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
    // A byte order mark makes this read UTF-16.
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    // Files that were joined with `cat` have a byte order mark in the middle.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    if let Some(at) = text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_damaged) {
        let fault = Fault::new(Position::after(&text[..at]), "this is not UTF-8 or UTF-16 text");
        return Err(fault.suggest("save the file as UTF-8"));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
