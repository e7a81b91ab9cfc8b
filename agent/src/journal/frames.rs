//! The journal's framing: a marker, a length, a checksum, and that many bytes.

/// `0xff` never occurs in UTF-8, so no text in a spec can pass for the start of a frame.
const MARKER: [u8; 4] = *b"\xffclm";
const CHECKSUM_BYTES: usize = 8;

pub(super) fn push(out: &mut Vec<u8>, payload: &[u8]) {
    out.extend(MARKER);
    out.extend((payload.len() as u32).to_le_bytes());
    out.extend(&blake3::hash(payload).as_bytes()[..CHECKSUM_BYTES]);
    out.extend(payload);
}

/// The payloads of the sound frames, and how many bytes belong to none.
pub(super) fn read(mut bytes: &[u8]) -> (Vec<&[u8]>, usize) {
    let (mut payloads, mut skipped) = (Vec::new(), 0);
    while let Some((_, after_one_byte)) = bytes.split_first() {
        if let Some((payload, rest)) = split_frame(bytes) {
            payloads.push(payload);
            bytes = rest;
        } else {
            skipped += 1;
            bytes = after_one_byte;
        }
    }
    (payloads, skipped)
}

fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.strip_prefix(&MARKER)?.split_first_chunk()?;
    let (checksum, rest) = rest.split_at_checked(CHECKSUM_BYTES)?;
    let (payload, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    blake3::hash(payload).as_bytes().starts_with(checksum).then_some((payload, rest))
}
