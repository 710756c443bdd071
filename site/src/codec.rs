//! The one place that turns values into bytes and back. Encoded types must not be recursive, since the size
//! limit does not bound depth.

use bincode::config::{Config, standard};
use bincode::enc::write::SizeWriter;
use serde::{Deserialize, Serialize};

/// Nodes and terminals talk only if they agree on this. Raise it with any change to an encoded type.
pub const PROTOCOL_VERSION: u32 = 6;

/// No encoded value may be larger. The largest are plans and the inputs of a gather.
pub const MESSAGE_BYTES_MAX: usize = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error("cannot encode a message: {0}")]
    Encode(#[from] bincode::error::EncodeError),
    #[error("malformed message: {0}")]
    Decode(#[from] bincode::error::DecodeError),
    #[error("malformed message: {0} bytes follow its end")]
    Trailing(usize),
    #[error("cannot encode a record: {0}")]
    EncodeNamed(#[from] rmp_serde::encode::Error),
    #[error("malformed record: {0}")]
    DecodeNamed(#[from] rmp_serde::decode::Error),
}

fn config() -> impl Config {
    standard().with_limit::<MESSAGE_BYTES_MAX>()
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, CodecError> {
    Ok(bincode::serde::encode_to_vec(value, config())?)
}

/// For a writer that cannot fail, such as a hash.
pub(crate) fn encode_into(value: &impl Serialize, writer: &mut impl std::io::Write) {
    bincode::serde::encode_into_std_write(value, writer, config()).ok();
}

pub fn encoded_len(value: &impl Serialize) -> Result<usize, CodecError> {
    let mut writer = SizeWriter::default();
    bincode::serde::encode_into_writer(value, &mut writer, config())?;
    Ok(writer.bytes_written)
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, CodecError> {
    match bincode::serde::borrow_decode_from_slice(bytes, config())? {
        (value, used) if used == bytes.len() => Ok(value),
        (_, used) => Err(CodecError::Trailing(bytes.len() - used)),
    }
}

/// MessagePack with the names of fields and variants, for what is stored and must outlast changes to its type.
pub(crate) fn encode_named(value: &impl Serialize) -> Result<Vec<u8>, CodecError> {
    Ok(rmp_serde::to_vec_named(value)?)
}

pub(crate) fn decode_named<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, CodecError> {
    Ok(rmp_serde::from_slice(bytes)?)
}
