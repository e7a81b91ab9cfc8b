//! Unguessable bytes.

use ring::rand::{SystemRandom, generate};

pub(crate) fn bytes() -> [u8; 32] {
    generate(&SystemRandom::new()).expect("Linux has had getrandom since 3.17").expose()
}
