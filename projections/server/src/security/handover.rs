//! How a new cluster key reaches each server, and nobody else.
//!
//! Whoever has the old key may also have the log, so the new key is not encrypted under the old one.
//! It is encrypted to each server's own X25519 key, whose secret half never leaves that machine.

use curve25519_dalek::MontgomeryPoint;
use orch_core::{Blob, Hash, KeyEnvelope, KeyRotated};

use super::{
    cluster_key::{ClusterKey, fingerprint},
    random,
    sealing::Sealer,
};

#[derive(Clone, Copy)]
pub(super) struct ExchangeKey(pub [u8; 32]);

impl ExchangeKey {
    pub(super) fn public(&self) -> Hash {
        Hash(MontgomeryPoint::mul_base_clamped(self.0).0)
    }

    /// What both this key and the other can work out. `context` has the two public keys.
    fn sealer_with(&self, other: [u8; 32]) -> Sealer {
        sealer(MontgomeryPoint(other).mul_clamped(self.0).0)
    }

    /// The key after the rotation, if that has an envelope for this server.
    pub(super) fn open(&self, rotated: &KeyRotated) -> Option<ClusterKey> {
        let own = self.public();
        let envelope = rotated.envelopes.iter().find(|envelope| envelope.to == own)?;
        let (from, sealed) = envelope.sealed.0.split_first_chunk::<32>()?;
        let sealed = Blob(sealed.to_vec().into());
        let newest = self.sealer_with(*from).open(&sealed, &[*from, own.0].concat())?;
        let newest: [u8; 32] = newest.try_into().ok()?;
        let former = sealer(newest).open(&rotated.former, &[])?;
        let key = ClusterKey::of_keys(former.as_chunks().0, newest);
        (key.id() == rotated.cluster && !key.lacks(rotated)).then_some(key)
    }
}

fn sealer(secret: [u8; 32]) -> Sealer {
    let key = ClusterKey::of_keys(&[], secret);
    Sealer::new(&key, "orch key handover, version 1", "orch key handover's nonces, version 1")
}

/// Makes the key that follows `key`, for the servers with these public keys.
pub(super) fn rotate(key: &ClusterKey, recipients: impl Iterator<Item = Hash>) -> KeyRotated {
    let newest: [u8; 32] = random::bytes();
    let envelope = |to: Hash| {
        let once = ExchangeKey(random::bytes());
        let from = once.public().0;
        let sealed = once.sealer_with(to.0).seal(&newest, &[from, to.0].concat());
        KeyEnvelope { to, sealed: Blob([&from[..], &sealed.0].concat().into()) }
    };
    KeyRotated {
        cluster: key.id(),
        number: key.number() + 1,
        fingerprint: fingerprint(&newest),
        former: sealer(newest).seal(key.keys().as_flattened(), &[]),
        envelopes: recipients.map(envelope).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recipient_gets_the_key_and_with_it_those_that_it_missed() {
        let [present, away, stranger] = [(); 3].map(|()| ExchangeKey(random::bytes()));
        let recipients = || [present.public(), away.public()].into_iter();
        let first = ClusterKey::generate();
        let second = present.open(&rotate(&first, recipients())).unwrap();
        let mut rotated = rotate(&second, recipients());
        let third = away.open(&rotated).unwrap();

        assert!(third.includes(&second) && second.includes(&first) && !first.includes(&second));
        assert_eq!((third.number(), third.id()), (2, first.id()));
        assert!(second.lacks(&rotated) && !third.lacks(&rotated));
        assert_eq!(third.to_string().parse(), Ok(third));
        assert_eq!(stranger.open(&rotated), None);
        rotated.envelopes[0].to = stranger.public();
        assert_eq!(stranger.open(&rotated), None);
    }
}
