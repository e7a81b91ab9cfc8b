//! IDs in the shape of UUIDs, for tools that expect those and show only their first 8 characters.

use crate::{AttemptId, Generation, Hash, Seq};

/// Odd, so that multiplying by it can be undone.
const SCATTER: u32 = 0x9e37_79b1;
const GATHER: u32 = 0x0e8b_2f51;
const SEQ_BITS: u32 = 48;

/// Of what an event made. The first 8 characters differ for any 2³² events in a row, and
/// [`seq_of_start`] gets the event back from them. `tag` is any 32 bits that the ID is to hold.
pub fn of_event(seq: Seq, tag: u32) -> String {
    let start = (seq as u32).wrapping_mul(SCATTER).rotate_left(16).wrapping_mul(SCATTER);
    written(start, tag, seq)
}

pub fn of_name(name: &str) -> String {
    let [start, tag, rest] = [0, 4, 8].map(|at| {
        let hash = Hash::of(name.as_bytes());
        u64::from_be_bytes(*hash.0[at..].first_chunk().expect("a hash has 32 bytes")) >> 16
    });
    written(start as u32, tag as u32, rest)
}

/// With the version and the variant of RFC 9562's custom UUIDs.
fn written(start: u32, tag: u32, rest: u64) -> String {
    let (high, middle, low) = (tag >> 16, (tag >> 4) & 0xfff, tag & 0xf);
    format!("{start:08x}-{high:04x}-8{middle:03x}-800{low:x}-{:012x}", rest % (1 << SEQ_BITS))
}

/// What [`of_event`] was given.
pub fn event_of(uuid: &str) -> Option<(Seq, u32)> {
    let digits = [uuid.get(9..13)?, uuid.get(15..18)?, uuid.get(22..23)?].concat();
    let tag = u32::from_str_radix(&digits, 16).ok()?;
    let seq = Seq::from_str_radix(uuid.get(24..)?, 16).ok()?;
    (of_event(seq, tag) == uuid).then_some((seq, tag))
}

/// The last event before `end` whose ID starts with the same 8 characters as `text`.
pub fn seq_of_start(text: &str, end: Seq) -> Option<Seq> {
    let start = u32::from_str_radix(text.get(..8)?, 16).ok()?;
    let low = start.wrapping_mul(GATHER).rotate_right(16).wrapping_mul(GATHER);
    let last = end.checked_sub(1)?;
    last.checked_sub((last as u32).wrapping_sub(low).into())
}

impl AttemptId {
    pub fn uuid(self) -> String {
        of_event(self.seq, self.generation.0)
    }

    pub fn short_uuid(self) -> String {
        self.uuid()[..8].into()
    }

    pub fn from_uuid(uuid: &str) -> Option<Self> {
        event_of(uuid).map(|(seq, tag)| AttemptId { seq, generation: Generation(tag) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_and_its_start_both_lead_back_to_the_event() {
        for seq in [0, 1, 2, 77_000, (1 << 32) + 5] {
            let uuid = of_event(seq, 0xfedc_ba98);
            assert_eq!(uuid.len(), 36);
            assert_eq!(event_of(&uuid), Some((seq, 0xfedc_ba98)));
            assert_eq!(seq_of_start(&uuid[..8], seq + 1000), Some(seq));
        }
        assert_eq!(seq_of_start(&of_event(9, 0), 9), None);
        assert_eq!(event_of(&of_name("a")), None);
    }
}
