//! Fetches an object from S3, or all the objects below a prefix.

use std::path::Path;

use orch_core::spec::{Artifact, S3Source};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ring::{digest, hmac};
use url::{Position, Url};

use super::{
    Fetched,
    aws_keys::{Keys, variable},
    blocking,
    checksum::hex,
    download::{Failure, MAX_BYTES, Request, new_file, parse},
    unpack::MAX_ENTRIES,
};
use crate::host::fingerprint;

const USUAL_REGION: &str = "us-east-1";
/// What a signature spells with `%`, in a query and in a path.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

#[derive(Debug, PartialEq)]
struct Location {
    /// The URL of the bucket, without a last slash.
    bucket: String,
    key: String,
    region: String,
}

struct Store<'a> {
    artifact: &'a Artifact,
    at: Location,
    keys: Option<Keys>,
}

pub(super) async fn fetch(
    artifact: &Artifact,
    source: &S3Source,
    is_confined: bool,
    etag: Option<&str>,
    to: &Path,
) -> Result<Fetched, Failure> {
    let at = Location::of(&parse(&artifact.url)?, source.region.clone(), variable("AWS_REGION"));
    let store = Store { artifact, at, keys: Keys::find(source, is_confined).await? };
    let version = Vec::from_iter(source.version.as_deref().map(|it| ("versionId", it)));
    let key = &store.at.key;
    let fetched = match key.is_empty() || key.ends_with('/') {
        true => store.save_all(key, to).await,
        false => match store.request(key, &version)?.save(etag, to).await {
            Err(Failure::Missing(_)) if version.is_empty() && !artifact.as_file => {
                store.save_all(&format!("{key}/"), to).await
            }
            other => other,
        },
    };
    fetched.map_err(|it| if store.keys.is_none() { it.within("asked without a key") } else { it })
}

impl Location {
    /// AWS has the bucket in the host's name or in the path. Other stores have it in the path.
    fn of(url: &Url, asked: Option<String>, agents: Option<String>) -> Location {
        let host = url.host_str().unwrap_or_default();
        let path = percent_decode_str(url.path()).decode_utf8_lossy();
        let path = path.strip_prefix('/').unwrap_or(&path);
        let of_aws = host.trim_end_matches(".cn").strip_suffix(".amazonaws.com");
        let labels = Vec::from_iter(of_aws.unwrap_or_default().split('.'));
        let service = labels.iter().rposition(|it| *it == "s3" || it.starts_with("s3-"));
        let in_host = service.and_then(|_| labels.last()).map(|it| it.trim_start_matches("s3-"));
        let in_host =
            in_host.filter(|it| it.ends_with(|c: char| c.is_ascii_digit()) && it.contains('-'));
        let agents = agents.filter(|_| of_aws.is_some() || url.scheme() == "s3");
        let region = in_host.map(str::to_owned).or(asked).or(agents).unwrap_or(USUAL_REGION.into());
        let origin = url.origin().ascii_serialization();
        // With the bucket in the path, one with a dot in its name matches the certificate too.
        let (bucket, key) = match service {
            _ if url.scheme() == "s3" => {
                (format!("https://s3.{region}.amazonaws.com/{host}"), path)
            }
            Some(2..) => {
                let name = labels[..service.unwrap_or(0)].join(".");
                (format!("{}/{name}", origin.replacen(&format!("{name}."), "", 1)), path)
            }
            Some(1) => (origin, path),
            _ => {
                let (name, key) = path.split_once('/').unwrap_or((path, ""));
                (format!("{origin}/{name}"), key)
            }
        };
        Location { bucket, key: key.into(), region }
    }
}

impl Store<'_> {
    /// `query` is in the order of its names.
    fn request(&self, key: &str, query: &[(&str, &str)]) -> Result<Request, Failure> {
        let pairs = query
            .iter()
            .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, IN_QUERY)));
        let url = format!("{}/{}", self.at.bucket, utf8_percent_encode(key, IN_PATH));
        let mut request = Request::of(&url, self.artifact)?;
        request.url.set_query(Some(&*Vec::from_iter(pairs).join("&")).filter(|it| !it.is_empty()));
        if let Some(keys) = &self.keys {
            let now =
                jiff::Timestamp::from_millisecond(fingerprint::date().0 as i64).unwrap_or_default();
            let now = now.strftime("%Y%m%dT%H%M%SZ").to_string();
            for (name, value) in signed(&request.url, keys, &self.at.region, &now) {
                request.set(name, &value)?;
            }
        }
        Ok(request)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>, Failure> {
        let (mut keys, mut next) = (Vec::new(), None::<String>);
        for _ in 0..MAX_ENTRIES / 100 {
            let mut query = Vec::from_iter(next.as_deref().map(|it| ("continuation-token", it)));
            query.extend([("list-type", "2"), ("prefix", prefix)]);
            let page = self.request("", &query)?.text().await?;
            let page = roxmltree::Document::parse(&page);
            let page =
                page.map_err(|error| Failure::Lasting(format!("its listing is not XML: {error}")))?;
            let texts = |tag| {
                page.descendants()
                    .filter(move |it| it.tag_name().name() == tag)
                    .filter_map(|it| it.text())
            };
            keys.extend(texts("Key").filter(|it| !it.ends_with('/')).map(str::to_owned));
            next = texts("NextContinuationToken").next().map(str::to_owned);
            match next {
                _ if keys.len() > MAX_ENTRIES => break,
                None => return Ok(keys),
                Some(_) => {}
            }
        }
        Err(Failure::Lasting(format!("it has over {MAX_ENTRIES} objects")))
    }

    /// As a tar archive.
    async fn save_all(&self, prefix: &str, to: &Path) -> Result<Fetched, Failure> {
        let keys = self.list(prefix).await?;
        if keys.is_empty() {
            return Err(Failure::Missing("the bucket has no such object or folder".into()));
        }
        let scratch = tempfile::tempdir_in(to.with_file_name("")).map_err(Failure::unstored)?;
        let (mut archive, mut bytes) = (tar::Builder::new(new_file(to)?), 0);
        for key in keys {
            let (name, object) = (
                key.strip_prefix(prefix).unwrap_or(&key).to_owned(),
                scratch.path().join("object"),
            );
            self.request(&key, &[])?
                .save(None, &object)
                .await
                .map_err(|it| it.within(&format!("{name:?}")))?;
            bytes += object.metadata().map_err(Failure::unstored)?.len();
            if bytes > MAX_BYTES {
                return Err(Failure::too_large());
            }
            let added = blocking(move || {
                let added = archive.append_path_with_name(&object, &name);
                added.map(|()| archive).map_err(|error| format!("cannot store {name:?}: {error}"))
            });
            archive = added.await.map_err(Failure::Lasting)?;
        }
        archive.finish().map(|()| Fetched::Tree).map_err(Failure::unstored)
    }
}

/// The headers of AWS's Signature Version 4, for a GET at the time `now`.
fn signed(url: &Url, keys: &Keys, region: &str, now: &str) -> Vec<(&'static str, String)> {
    let sha256 = |text: &str| hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref());
    let mut headers = vec![
        ("host", url[Position::BeforeHost..Position::AfterPort].to_owned()),
        ("x-amz-content-sha256", sha256("")),
        ("x-amz-date", now.into()),
    ];
    headers.extend(keys.token.clone().map(|token| ("x-amz-security-token", token)));
    let names = Vec::from_iter(headers.iter().map(|(name, _)| *name)).join(";");
    let lines = String::from_iter(headers.iter().map(|(name, value)| format!("{name}:{value}\n")));
    let (path, query) = (url.path(), url.query().unwrap_or_default());
    let request = sha256(&format!("GET\n{path}\n{query}\n{lines}\n{names}\n{}", sha256("")));
    let scope = [&now[..8], region, "s3", "aws4_request"];
    let whole = format!("AWS4-HMAC-SHA256\n{now}\n{}\n{request}", scope.join("/"));
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let signature = hex(&scope
        .into_iter()
        .chain([&*whole])
        .fold(format!("AWS4{}", keys.secret).into_bytes(), sign));
    let credential = format!("{}/{}", keys.access, scope.join("/"));
    headers.push((
        "authorization",
        format!(
            "AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={signature}"
        ),
    ));
    headers.split_off(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_url_gives_its_bucket_key_and_region() {
        for (url, bucket, region) in [
            ("s3://b/a%20b/c", "https://s3.us-east-1.amazonaws.com/b", USUAL_REGION),
            ("https://s3.amazonaws.com/b/a b/c", "https://s3.amazonaws.com/b", USUAL_REGION),
            (
                "https://s3-eu-west-1.amazonaws.com/b/a b/c",
                "https://s3-eu-west-1.amazonaws.com/b",
                "eu-west-1",
            ),
            (
                "https://b.s3.eu-west-2.amazonaws.com/a b/c",
                "https://b.s3.eu-west-2.amazonaws.com",
                "eu-west-2",
            ),
            (
                "https://b.c.s3.eu-west-2.amazonaws.com/a b/c",
                "https://s3.eu-west-2.amazonaws.com/b.c",
                "eu-west-2",
            ),
            ("http://store.test:9000/b/a b/c", "http://store.test:9000/b", USUAL_REGION),
        ] {
            let wanted =
                Location { bucket: bucket.into(), key: "a b/c".into(), region: region.into() };
            assert_eq!(Location::of(&url.parse().unwrap(), None, None), wanted);
        }
    }
}
