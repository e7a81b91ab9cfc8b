//! An attempt's secrets, for its checks to use and for its messages to be rid of.

use std::{collections::HashSet, sync::Arc};

use orch_core::{
    model::limits::MAX_MESSAGE_BYTES,
    spec::{Probe, credentials},
};
use tokio::sync::watch;

use super::known::Known;

/// A message may quote a value cut short or with escapes, so any piece of this length counts.
const PIECE_BYTES: usize = 8;
/// A shorter value would be found in words that have nothing to do with it.
const MIN_BYTES: usize = 4;

/// None for an attempt that has nothing to prepare.
pub(crate) struct AttemptSecrets(pub(super) Option<watch::Receiver<Arc<Known>>>);

impl AttemptSecrets {
    /// Waits for the values, which an agent that has just started has yet to read.
    pub(crate) async fn restore_in(self, mut probe: Probe) -> Probe {
        let Some(mut known) = self.0 else { return probe };
        for text in probe.texts_mut() {
            let mut whole = None;
            let restores = |known: &Arc<Known>| {
                whole = credentials::restored(text, |name| known.text_of(name));
                whole.is_some()
            };
            drop(known.wait_for(restores).await);
            whole.into_iter().for_each(|whole| *text = whole);
        }
        probe
    }

    pub(crate) fn scrub(&self, message: &mut String) {
        if let Some(known) = &self.0 {
            *message = scrubbed(message, known.borrow().secret_values());
        }
    }
}

pub(crate) fn scrubbed<'a>(message: &str, values: impl Iterator<Item = &'a [u8]>) -> String {
    let message = &message[..message.floor_char_boundary(2 * MAX_MESSAGE_BYTES)];
    let (bytes, mut is_secret) = (message.as_bytes(), vec![false; message.len()]);
    for value in values.map(<[u8]>::trim_ascii).filter(|value| value.len() >= MIN_BYTES) {
        let length = value.len().min(PIECE_BYTES);
        let escaped = String::from_utf8_lossy(value).escape_debug().to_string();
        let own: HashSet<_> = bytes.windows(length).collect();
        let pieces = value.windows(length).chain(escaped.as_bytes().windows(length));
        let quoted: HashSet<_> = pieces.filter(|piece| own.contains(piece)).collect();
        for (at, _) in bytes.windows(length).enumerate().filter(|(_, it)| quoted.contains(it)) {
            is_secret[at..at + length].fill(true);
        }
    }
    let (mut clean, mut was_secret) = (String::new(), false);
    for (at, letter) in message.char_indices() {
        match (is_secret[at], std::mem::replace(&mut was_secret, is_secret[at])) {
            (false, _) => clean.push(letter),
            (true, false) => clean += credentials::HIDDEN,
            (true, true) => {}
        }
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_even_if_it_is_cut_short_or_escaped() {
        let values = ["first \"line\"\nof a löng key", "abcd", "e"].map(str::as_bytes);
        let message = format!("cannot start {:?} in /abcd: no file", "first \"line\"\nof a lö");
        let clean = scrubbed(&message, values.into_iter());
        assert_eq!(clean, "cannot start \"<hidden>\" in /<hidden>: no file");
    }
}
