use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::model::limits::MAX_NAME_BYTES;

/// The name of a job, group, task, host or the like.
///
/// A name is any short line of text. It may hold `/`, `..`, `*` or spaces, so it must be escaped
/// for a URL or subject, and is never used as a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "SmolStr")]
pub struct Name(SmolStr);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("a name cannot be empty")]
    Empty,
    #[error("a name can have at most {MAX_NAME_BYTES} bytes, and this one has {0}")]
    TooLong(usize),
    #[error("a name cannot hold control characters such as line breaks or tabs")]
    ControlCharacter,
    #[error("a name cannot start or end with a space")]
    OuterSpace,
}

impl Name {
    /// The namespace or queue of a job that names none.
    pub const DEFAULT: Name = Name(SmolStr::new_inline("default"));
    /// The kind of device that can be shared.
    pub const GPU: Name = Name(SmolStr::new_inline("gpu"));
    /// Sorts before every valid name, to start a range. It cannot be decoded, so never store it.
    pub const MIN: Name = Name(SmolStr::new_inline(""));

    pub fn new(text: &str) -> Result<Self, NameError> {
        SmolStr::new(text).try_into()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<SmolStr> for Name {
    type Error = NameError;

    fn try_from(text: SmolStr) -> Result<Self, NameError> {
        if text.is_empty() {
            Err(NameError::Empty)
        } else if text.len() > MAX_NAME_BYTES {
            Err(NameError::TooLong(text.len()))
        } else if text.chars().any(char::is_control) {
            Err(NameError::ControlCharacter)
        } else if text.trim().len() != text.len() {
            Err(NameError::OuterSpace)
        } else {
            Ok(Name(text))
        }
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        Name::new(text)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_short_line_is_a_name() {
        for text in ["web", "../../etc", "a b.*>", "größe"] {
            assert_eq!(Name::new(text).unwrap().as_str(), text);
        }
    }

    #[test]
    fn bad_names_are_refused_when_decoded_too() {
        assert_eq!(Name::new(""), Err(NameError::Empty));
        assert_eq!(Name::new(&"x".repeat(129)), Err(NameError::TooLong(129)));
        assert_eq!(Name::new("web "), Err(NameError::OuterSpace));
        let error = serde_json::from_str::<Name>(r#""a\u001b[31m""#).unwrap_err();
        assert!(error.to_string().contains("control characters"));
    }
}
