use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Bytes from the operating system: an argument, a path or a script.
///
/// In JSON they are a string where they are UTF-8, and an array of numbers where they are not.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct OsText(pub Vec<u8>);

impl OsText {
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl<T: Into<OsString>> From<T> for OsText {
    fn from(text: T) -> Self {
        Self(text.into().into_vec())
    }
}

impl fmt::Debug for OsText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_path().fmt(f)
    }
}

impl Serialize for OsText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable().then(|| str::from_utf8(&self.0)) {
            Some(Ok(text)) => serializer.serialize_str(text),
            _ => serializer.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for OsText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = OsText;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or an array of bytes")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<OsText, E> {
                Ok(OsText(bytes.to_vec()))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, bytes: A) -> Result<OsText, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(bytes)).map(OsText)
            }
        }

        deserializer.deserialize_bytes(Visitor)
    }
}

/// A process environment as the kernel lays it out: `NAME=value` entries, each ended by a NUL.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment(pub Arc<OsText>);

impl Environment {
    pub fn push(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        let OsText(bytes) = Arc::make_mut(&mut self.0);
        for piece in [name.as_ref().as_bytes(), b"=", value.as_ref().as_bytes(), b"\0"] {
            bytes.extend_from_slice(piece);
        }
    }

    /// Replaces the variable, if it is there.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        let others = self
            .entries()
            .filter(|entry| !entry.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")));
        self.0 = Arc::new(OsText(others.flat_map(|entry| entry.iter().chain(b"\0")).copied().collect()));
        self.push(name, value);
    }

    /// The `NAME=value` entries.
    pub fn entries(&self) -> impl Iterator<Item = &[u8]> {
        self.0.0.split(|&byte| byte == 0).filter(|entry| !entry.is_empty())
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.entries().find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    pub fn size(&self) -> usize {
        self.0.0.len()
    }
}

/// Environments hold users' secrets, so logs show only their size.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Environment({} bytes)", self.size())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::codec;

    proptest! {
        #[test]
        fn any_bytes_survive_json_and_the_wire(bytes: Vec<u8>, text: String) {
            for original in [OsText(bytes), OsText(text.into_bytes())] {
                let json = serde_json::to_string(&original).unwrap();
                prop_assert_eq!(&serde_json::from_str::<OsText>(&json).unwrap(), &original);
                prop_assert_eq!(&codec::decode::<OsText>(&codec::encode(&original)).unwrap(), &original);
            }
        }
    }
}
