//! Which hash an artifact must have, and whether it has.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use md5::{Digest, Md5};
use orch_core::spec::{Artifact, Checksum, HashAlgorithm};
use ring::digest;

use super::{
    download::{Failure, Request},
    name_in,
};

pub(super) async fn wanted(artifact: &Artifact) -> Result<Option<Checksum>, Failure> {
    let Some(url) = artifact.checksum_url() else {
        return artifact
            .checksum
            .as_deref()
            .map(Checksum::parse)
            .transpose()
            .map_err(Failure::Lasting);
    };
    let mut request = Request::of(url, artifact)?;
    if url::Url::parse(&artifact.url).is_ok_and(|own| own.origin() == request.url.origin()) {
        request.headers.extend(Request::of(&artifact.url, artifact)?.headers);
    } else {
        request = Request::of(url, &Artifact { headers: Default::default(), ..artifact.clone() })?;
    }
    let list = request.text().await.map_err(|it| it.within("its list of checksums"))?;
    let found = find(&list, artifact.url.split(['?', '#']).next().unwrap_or_default());
    let lacking =
        || Failure::Lasting(format!("its list of checksums lacks {}", name_in(&artifact.url)));
    found.map(Some).ok_or_else(lacking)
}

/// In what `sha256sum` prints, in either of its forms, or in a file with one hash alone.
fn find(list: &str, url: &str) -> Option<Checksum> {
    let url = percent_encoding::percent_decode_str(url).decode_utf8_lossy();
    let entries = list.trim_start_matches('\u{feff}').lines().map(str::trim).filter_map(|line| {
        let tagged = line
            .rsplit_once(") = ")
            .and_then(|(start, hex)| Some((hex, start.split_once(" (")?.1)));
        let (hex, name) = tagged.or(line.split_once([' ', '\t'])).unwrap_or((line, ""));
        let name = name.trim_start().trim_start_matches(['*', '?']).trim_start_matches("./");
        let is_named = name.is_empty() || name == "-" || url.ends_with(&format!("/{name}"));
        Some((std::cmp::Reverse(name.len()), Checksum::parse(hex).ok().filter(|_| is_named)?))
    });
    entries.min_by_key(|(length, _)| *length).map(|(_, checksum)| checksum)
}

/// Blocks.
pub(super) fn verify(file: &Path, Checksum { algorithm, hex }: &Checksum) -> Result<(), String> {
    let hash = || -> io::Result<String> {
        let (mut file, mut hasher, mut bytes) =
            (File::open(file)?, Hasher::new(*algorithm), vec![0; 1 << 16]);
        loop {
            match file.read(&mut bytes)? {
                0 => return Ok(hasher.hex()),
                count => hasher.update(&bytes[..count]),
            }
        }
    };
    match hash().map_err(|error| format!("cannot read it: {error}"))? {
        found if found == *hex => Ok(()),
        found => Err(format!("wrong checksum: it has {algorithm}:{found}")),
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

enum Hasher {
    Md5(Md5),
    Sha(Box<digest::Context>),
}

impl Hasher {
    fn new(algorithm: HashAlgorithm) -> Self {
        let sha = |algorithm| Hasher::Sha(Box::new(digest::Context::new(algorithm)));
        match algorithm {
            HashAlgorithm::Md5 => Hasher::Md5(Md5::new()),
            HashAlgorithm::Sha1 => sha(&digest::SHA1_FOR_LEGACY_USE_ONLY),
            HashAlgorithm::Sha256 => sha(&digest::SHA256),
            HashAlgorithm::Sha512 => sha(&digest::SHA512),
        }
    }

    fn update(&mut self, bytes: &[u8]) {
        match self {
            Hasher::Md5(hasher) => hasher.update(bytes),
            Hasher::Sha(hasher) => hasher.update(bytes),
        }
    }

    fn hex(self) -> String {
        match self {
            Hasher::Md5(hasher) => hex(&hasher.finalize()),
            Hasher::Sha(hasher) => hex(hasher.finish().as_ref()),
        }
    }
}
