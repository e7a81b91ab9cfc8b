//! What is fetched for a task before it starts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{is_default, model::string_enum::worded_enum};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Artifact {
    pub url: String,
    /// A [`Place`](super::Place): the folder that it goes into, or with `as_file` its own path.
    #[serde(skip_serializing_if = "is_default")]
    pub destination: String,
    #[serde(skip_serializing_if = "is_default")]
    pub as_file: bool,
    /// `sha256:HEX`, or the same with sha512, sha1 or md5. Or `file:URL`, for a list of them.
    #[serde(skip_serializing_if = "is_default")]
    pub checksum: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub unpack: Unpack,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// What a lone file is called, if not as the URL's path ends.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The one folder of an archive or a repository that is wanted. It may be a glob.
    #[serde(skip_serializing_if = "is_default")]
    pub subdir: Option<String>,
    /// Any certificate is taken.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_verify: bool,
    /// The URL is that of a repository.
    #[serde(skip_serializing_if = "is_default")]
    pub git: Option<GitSource>,
    /// The URL is that of an object, or of the folder that a prefix stands for.
    #[serde(skip_serializing_if = "is_default")]
    pub s3: Option<S3Source>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GitSource {
    /// A branch, a tag or a commit.
    #[serde(skip_serializing_if = "is_default")]
    pub reference: Option<String>,
    /// How many commits are fetched. 0 for all.
    #[serde(skip_serializing_if = "is_default")]
    pub depth: u32,
    /// A private key, as it is in its file or in Base64.
    #[serde(skip_serializing_if = "is_default")]
    pub ssh_key: Option<String>,
    /// Lines as in ssh's file of that name, beside the host's own.
    #[serde(skip_serializing_if = "is_default")]
    pub known_hosts: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct S3Source {
    /// If the URL does not tell it.
    #[serde(skip_serializing_if = "is_default")]
    pub region: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub access_key: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub secret_key: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub session_token: Option<String>,
    /// In the agent's own file of credentials.
    #[serde(skip_serializing_if = "is_default")]
    pub profile: Option<String>,
}

worded_enum! {
    #[derive(Default)]
    pub enum Unpack {
        /// By the ending of the URL's path, for tar, zip and gzip. Stored jobs count on the others
        /// being left as they are.
        #[default]
        Auto = "auto",
        None = "none",
        Tar = "tar",
        TarGz = "tar.gz",
        Zip = "zip",
        Gz = "gz",
        TarXz = "tar.xz",
        TarBz2 = "tar.bz2",
        TarZst = "tar.zst",
        Xz = "xz",
        Bz2 = "bz2",
        Zst = "zst",
    }
}

impl Unpack {
    /// From a format's word, or the short ending of a compressed tar archive.
    pub fn of_word(word: &str) -> Option<Unpack> {
        let short = [
            ("tgz", Unpack::TarGz),
            ("txz", Unpack::TarXz),
            ("tbz2", Unpack::TarBz2),
            ("tzst", Unpack::TarZst),
        ];
        let found = short.into_iter().find(|(short, _)| *short == word).map(|(_, it)| it);
        found.or(word.parse().ok()).filter(|it| !matches!(it, Unpack::Auto | Unpack::None))
    }

    /// By the longest ending that names a format.
    pub fn of_name(name: &str) -> Option<Unpack> {
        name.match_indices('.').find_map(|(dot, _)| Unpack::of_word(&name[dot + 1..]))
    }

    /// Whether it holds a tree, and not one file.
    pub fn is_archive(self) -> bool {
        use Unpack::*;
        matches!(self, Tar | TarGz | TarXz | TarBz2 | TarZst | Zip)
    }

    pub fn is_found_by_ending(self) -> bool {
        self <= Unpack::Gz
    }
}

impl Artifact {
    /// The URL of the list that has its checksum.
    pub fn checksum_url(&self) -> Option<&str> {
        self.checksum.as_ref()?.strip_prefix("file:")
    }

    /// Those in which `${secret.NAME}` is replaced.
    pub(super) fn texts_with_secrets(&self) -> impl Iterator<Item = &String> {
        let of_s3 =
            self.s3.iter().flat_map(|it| [&it.access_key, &it.secret_key, &it.session_token]);
        self.headers.values().chain(of_s3.chain(self.git.iter().map(|it| &it.ssh_key)).flatten())
    }

    pub(super) fn keys_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let of_s3 = (self.s3.iter_mut())
            .flat_map(|it| [&mut it.access_key, &mut it.secret_key, &mut it.session_token]);
        of_s3.chain(self.git.iter_mut().map(|it| &mut it.ssh_key)).flatten()
    }

    pub(super) fn is_beyond_format_1(&self) -> bool {
        self.name.is_some()
            || self.subdir.is_some()
            || self.skip_verify
            || self.git.is_some()
            || self.s3.is_some()
            || self.checksum_url().is_some()
            || !self.unpack.is_found_by_ending()
    }
}

/// An artifact's expected hash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checksum {
    pub algorithm: HashAlgorithm,
    /// In lower case.
    pub hex: String,
}

worded_enum! {
    pub enum HashAlgorithm {
        Md5 = "md5",
        Sha1 = "sha1",
        Sha256 = "sha256",
        Sha512 = "sha512",
    }
}

impl Checksum {
    /// Without a prefix, the length tells the algorithm.
    pub fn parse(written: &str) -> Result<Checksum, String> {
        use HashAlgorithm::*;
        let (prefix, hex) = written.split_once(':').unwrap_or(("", written));
        let fits = |(algorithm, digits): &(HashAlgorithm, usize)| {
            ["", algorithm.as_str()].contains(&prefix)
                && hex.len() == *digits
                && hex.chars().all(|c| c.is_ascii_hexdigit())
        };
        let found = [(Md5, 32), (Sha1, 40), (Sha256, 64), (Sha512, 128)].into_iter().find(fits);
        let wanted = "a checksum is `sha256:` and 64 hex digits, or likewise sha512, sha1 or md5";
        Ok(Checksum { algorithm: found.ok_or(wanted)?.0, hex: hex.to_ascii_lowercase() })
    }
}
