//! A webhook's URL. Its password, path or query may be a secret, so the log holds it encrypted, and
//! no message quotes it.

use orch_core::{Blob, WatchAction, model::limits::MAX_URL_BYTES};
use reqwest::Url;

use crate::{ClusterKey, security::sealing::Sealer};

fn parse(text: &str) -> Result<Url, String> {
    if text.len() > MAX_URL_BYTES {
        return Err(format!("a webhook's URL can have at most {MAX_URL_BYTES} bytes"));
    }
    let malformed = |why: &dyn std::fmt::Display| format!("a webhook's URL is malformed: {why}");
    // `Url` would mend what a browser's user has mistyped, and so call another address.
    let written: http::Uri = text.parse().map_err(|why| malformed(&why))?;
    if !matches!(written.scheme_str(), Some("http" | "https")) {
        return Err("a webhook's URL starts with http:// or https:// and a host".into());
    }
    let url = Url::parse(text).ok().filter(|it| it.port() != Some(0));
    url.ok_or_else(|| "a webhook's URL needs a host, and a port from 1 to 65535 if any".into())
}

pub(crate) fn unseal_url(key: &ClusterKey, sealed: &Blob) -> Result<Url, String> {
    let open = || String::from_utf8(sealer(key).open(sealed, &[])?).ok();
    parse(&open().ok_or("its URL was encrypted with another cluster key")?)
}

pub(crate) fn seal(key: &ClusterKey, text: &str) -> Result<WatchAction, String> {
    seal_url(key, text).map(|(shown, sealed)| WatchAction::Webhook { shown, sealed })
}

/// What may be shown of a URL, and all of it encrypted.
pub(crate) fn seal_url(key: &ClusterKey, text: &str) -> Result<(String, Blob), String> {
    let shown = parse(text)?.origin().ascii_serialization();
    Ok((shown, sealer(key).seal(text.as_bytes(), &[])))
}

fn sealer(key: &ClusterKey) -> Sealer {
    Sealer::new(key, "orch webhook URLs, version 1", "orch webhook nonces, version 1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_secrets_and_opens_with_its_own_key_alone() {
        let key = ClusterKey::generate();
        let action = seal(&key, "https://me:p%40ss@[::1]:8443?token=t").unwrap();
        let WatchAction::Webhook { shown, sealed } = action else { panic!("{action:?}") };
        assert_eq!(shown, "https://[::1]:8443");
        assert_eq!(
            unseal_url(&key, &sealed).unwrap().as_str(),
            "https://me:p%40ss@[::1]:8443/?token=t"
        );
        assert!(unseal_url(&ClusterKey::generate(), &sealed).is_err());
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in
            ["ftp://hidden/", "hidden", "http://hidden:99999/", "http://a/hidden b", "http://:1"]
        {
            let why = parse(url).err().unwrap_or_else(|| panic!("{url} was taken"));
            assert!(!why.contains("hidden"), "{why}");
        }
    }
}
