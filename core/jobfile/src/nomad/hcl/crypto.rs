//! The functions that cost much time: `bcrypt` and `rsadecrypt`.

use base64::prelude::*;
use rsa::{Pkcs1v15Encrypt, RsaPrivateKey, pkcs1::DecodeRsaPrivateKey};
use serde_json::Value;

use super::{functions::Answer, value::text};

/// Holds a key of 8,192 bits.
const MAX_KEY_BYTES: usize = 7 << 10;
const MAX_PASSWORD_BYTES: usize = 72;

pub(super) fn hash_password(password: &str, cost: u32, salt: [u8; 16]) -> Answer {
    if password.len() > MAX_PASSWORD_BYTES {
        return Err(format!("a password has at most {MAX_PASSWORD_BYTES} bytes"));
    }
    let hashed = bcrypt::hash_with_salt(password, cost, salt).map_err(|_| "that is no cost")?;
    Ok(hashed.format_for_version(bcrypt::Version::TwoA).into())
}

/// No error shows the key.
pub(super) fn decrypt(arguments: &[Value]) -> Answer {
    let sealed = BASE64_STANDARD.decode(text(&arguments[0])?.replace(['\r', '\n'], ""));
    let sealed = sealed.map_err(|_| "the ciphertext is not base64")?;
    let key = arguments[1].as_str().filter(|pem| pem.len() <= MAX_KEY_BYTES);
    let key = key.and_then(|pem| RsaPrivateKey::from_pkcs1_pem(pem.trim()).ok());
    let key = key.ok_or("the key is not an `RSA PRIVATE KEY` in PEM, without a password")?;
    let plain = key.decrypt(Pkcs1v15Encrypt, &sealed).map_err(|_| "the key does not open it")?;
    Ok(String::from_utf8(plain).map_err(|_| "what it holds is not UTF-8")?.into())
}
