//! Frames: a length in four bytes, then that many bytes. A stated length never decides an allocation.

use std::io;

use ride_site::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub const BYTES_MAX: usize = codec::MESSAGE_BYTES_MAX;
const FIRST_ROOM_BYTES: usize = 64 << 10;

pub async fn read(stream: &mut (impl AsyncRead + Unpin), bytes_max: usize) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await? as usize;
    check_length(length, bytes_max)?;
    let mut bytes = Vec::with_capacity(length.min(FIRST_ROOM_BYTES));
    stream.take(length as u64).read_to_end(&mut bytes).await?;
    if bytes.len() < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}

/// Does not flush.
pub async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    check_length(bytes.len(), BYTES_MAX)?;
    stream.write_u32(bytes.len() as u32).await?;
    stream.write_all(bytes).await
}

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let bytes = codec::encode(value).map_err(invalid)?;
    check_length(bytes.len(), BYTES_MAX)?;
    Ok(bytes)
}

pub async fn send_encoded(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    write(stream, bytes).await?;
    stream.flush().await
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    send_encoded(stream, &encode(value)?).await
}

/// The error is `InvalidData` if the frame is oversized or malformed.
pub async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    bytes_max: usize,
) -> io::Result<T> {
    codec::decode(&read(stream, bytes_max).await?).map_err(invalid)
}

fn check_length(length: usize, bytes_max: usize) -> io::Result<()> {
    if length > bytes_max {
        return Err(invalid(format!("a message of {length} bytes is over the limit of {bytes_max}")));
    }
    Ok(())
}

fn invalid(error: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error.to_string())
}
