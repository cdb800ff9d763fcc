//! The one place that turns messages into bytes.
//!
//! bincode is not self-describing, so any change to a message needs a new [`crate::frame::VERSION`].
//! No message type is recursive: the limit would not protect the stack.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::OsText;
use crate::frame::MAX_HEAD;

const CONFIG: bincode::config::Configuration<
    bincode::config::LittleEndian,
    bincode::config::Varint,
    bincode::config::Limit<{ 2 * MAX_HEAD }>,
> = bincode::config::standard().with_limit();

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the first item refers to one before it")]
    NothingBefore,
    #[error("malformed message: {0}")]
    Malformed(bincode::error::DecodeError),
    #[error("malformed message: {0} bytes left over")]
    Trailing(usize),
}

pub fn encode<T: Serialize>(message: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    append(message, &mut bytes);
    bytes
}

fn append<T: Serialize>(message: &T, bytes: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(message, bytes, CONFIG).expect("message types always serialise");
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    match bincode::serde::borrow_decode_from_slice(bytes, CONFIG) {
        Ok((message, used)) if used == bytes.len() => Ok(message),
        Ok((_, used)) => Err(DecodeError::Trailing(bytes.len() - used)),
        Err(error) => Err(DecodeError::Malformed(error)),
    }
}

/// Items that are encoded already, so that whoever passes them on only copies bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Packed(OsText);

impl Packed {
    pub fn push(&mut self, item: &impl Serialize) {
        append(item, &mut self.0.0);
    }

    pub fn size(&self) -> usize {
        self.0.0.len()
    }

    /// They end with the first that is malformed.
    pub fn items<T: DeserializeOwned>(&self) -> impl Iterator<Item = Result<T, DecodeError>> {
        let mut rest = &self.0.0[..];
        std::iter::from_fn(move || {
            let bytes = Some(std::mem::take(&mut rest)).filter(|bytes| !bytes.is_empty())?;
            let decoded = bincode::serde::borrow_decode_from_slice(bytes, CONFIG);
            Some(decoded.map_err(DecodeError::Malformed).map(|(item, used)| {
                rest = &bytes[used..];
                item
            }))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::local::ToAgent;
    use crate::peer::PeerMessage;

    #[test]
    fn a_false_length_allocates_nothing() {
        let claim = encode(&(1u64 << 46));
        assert!(decode::<String>(&claim).is_err());
        assert!(decode::<Vec<u64>>(&claim).is_err());
    }

    proptest! {
        #[test]
        fn whatever_decodes_can_be_sent_on(bytes in prop::collection::vec(0u8..12, 0..40)) {
            if let Ok(message) = decode::<PeerMessage>(&bytes) {
                prop_assert!(decode::<PeerMessage>(&encode(&message)).is_ok());
            }
            if let Ok(message) = decode::<ToAgent>(&bytes) {
                prop_assert!(decode::<ToAgent>(&encode(&message)).is_ok());
            }
        }
    }
}
