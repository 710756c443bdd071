//! What a connection carries after its hello: encrypted records, each a length, the sealed bytes and their tag.
//!
//! Each direction has a key of its own, and a record's nonce is its number. So one that is changed, dropped, repeated,
//! reordered, sent back or taken from another connection does not open, and nothing after it is read. A cut between two
//! records looks like a close, which is why frames and block streams mark their own ends.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ring::aead::{AES_256_GCM, Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const LENGTH_BYTES: usize = size_of::<u32>();
const TAG_BYTES: usize = 16;
/// Large enough to make system calls rare, and small enough to stay in a core's cache.
const RECORD_BYTES_MAX: usize = 256 << 10;
/// How much is read ahead, so that small records come several at a time.
const READ_BYTES_MIN: usize = 8 << 10;
/// A key gives way to the next after this much, far inside the margin of AES-GCM.
const KEY_BYTES_MAX: u64 = 1 << 34;

#[derive(Clone, Copy)]
pub enum Cipher {
    Aes,
    ChaCha,
}

/// One direction's key, and how far it has got.
pub struct Key {
    cipher: Cipher,
    secret: [u8; 32],
    key: Box<LessSafeKey>,
    records: u64,
    bytes: u64,
}

/// Writes are gathered in a record, which leaves when it is full or flushed.
pub struct Records<S> {
    stream: S,
    sealer: Key,
    /// Empty, or the record that is being filled or sent.
    outgoing: Vec<u8>,
    /// How much of that has left, once it is sealed.
    sent: Option<usize>,
    opener: Key,
    incoming: Vec<u8>,
    /// The parts of `incoming` that wait to be read, and to be opened.
    plain: Range<usize>,
    sealed: Range<usize>,
}

impl Cipher {
    /// Without the processor's help AES is by far the slower.
    pub fn fastest() -> Self {
        #[cfg(target_arch = "x86_64")]
        let has_aes = std::arch::is_x86_feature_detected!("aes");
        #[cfg(target_arch = "aarch64")]
        let has_aes = std::arch::is_aarch64_feature_detected!("aes");
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let has_aes = false;
        if has_aes { Self::Aes } else { Self::ChaCha }
    }
}

impl Key {
    /// The secret must serve no other direction or connection.
    pub fn new(cipher: Cipher, secret: [u8; 32]) -> Self {
        let algorithm = match cipher {
            Cipher::Aes => &AES_256_GCM,
            Cipher::ChaCha => &CHACHA20_POLY1305,
        };
        let key = UnboundKey::new(algorithm, &blake3::derive_key("RiDE record key, version 1", &secret));
        let key = Box::new(LessSafeKey::new(key.expect("both ciphers take 32 bytes")));
        Self { cipher, secret, key, records: 0, bytes: 0 }
    }

    /// The key and nonce of the next record.
    fn next(&mut self, length: usize) -> (&LessSafeKey, Nonce) {
        if self.bytes >= KEY_BYTES_MAX {
            *self = Self::new(self.cipher, blake3::derive_key("RiDE next secret, version 1", &self.secret));
        }
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&self.records.to_be_bytes());
        self.records += 1;
        self.bytes += (length + TAG_BYTES) as u64;
        (&self.key, Nonce::assume_unique_for_key(nonce))
    }
}

impl<S> Records<S> {
    pub fn new(stream: S, sealer: Key, opener: Key) -> Self {
        let (outgoing, incoming) = Default::default();
        Self { stream, sealer, outgoing, sent: None, opener, incoming, plain: 0..0, sealed: 0..0 }
    }

    pub fn stream(&self) -> &S {
        &self.stream
    }

    /// The same records, on what `change` makes of their stream.
    pub fn try_map<T>(self, change: impl FnOnce(S) -> io::Result<T>) -> io::Result<Records<T>> {
        let Self { stream, sealer, outgoing, sent, opener, incoming, plain, sealed } = self;
        Ok(Records { stream: change(stream)?, sealer, outgoing, sent, opener, incoming, plain, sealed })
    }

    /// Opens the next record if it has come. If not, tells how many bytes it is known to have.
    fn open(&mut self) -> io::Result<Option<usize>> {
        let sealed = &mut self.incoming[self.sealed.clone()];
        let Some((header, rest)) = sealed.split_first_chunk_mut::<LENGTH_BYTES>() else { return Ok(Some(0)) };
        let length = u32::from_be_bytes(*header) as usize;
        if length > RECORD_BYTES_MAX {
            return Err(damaged());
        }
        let whole = LENGTH_BYTES + length + TAG_BYTES;
        let Some(record) = rest.get_mut(..length + TAG_BYTES) else { return Ok(Some(whole)) };
        let (key, nonce) = self.opener.next(length);
        if key.open_in_place(nonce, Aad::from(*header), record).is_err() {
            // Every later read fails too.
            header.fill(u8::MAX);
            return Err(damaged());
        }
        let start = self.sealed.start + LENGTH_BYTES;
        self.plain = start..start + length;
        self.sealed.start += whole;
        Ok(None)
    }

    fn seal(&mut self) -> io::Result<()> {
        let (header, plain) = self.outgoing.split_at_mut(LENGTH_BYTES);
        header.copy_from_slice(&(plain.len() as u32).to_be_bytes());
        let (key, nonce) = self.sealer.next(plain.len());
        let tag = key.seal_in_place_separate_tag(nonce, Aad::from(&*header), plain);
        let tag = tag.map_err(|_| io::Error::other("cannot encrypt a record"))?;
        self.outgoing.reserve_exact(TAG_BYTES);
        self.outgoing.extend_from_slice(tag.as_ref());
        Ok(())
    }
}

impl<S: AsyncWrite + Unpin> Records<S> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.sent.is_none() && !self.outgoing.is_empty() {
            self.seal()?;
            self.sent = Some(0);
        }
        while let Some(sent) = self.sent.filter(|&sent| sent < self.outgoing.len()) {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.outgoing[sent..]))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                written => self.sent = Some(sent + written),
            }
        }
        self.outgoing.clear();
        self.sent = None;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Records<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.plain.is_empty() {
            let Some(needed) = this.open()? else { continue };
            if this.sealed.start > 0 {
                this.incoming.copy_within(this.sealed.clone(), 0);
                this.sealed = 0..this.sealed.len();
            }
            // Reading no further than the next length leaves little to move.
            let end = READ_BYTES_MIN.max(needed + LENGTH_BYTES);
            if this.incoming.len() < end {
                this.incoming.reserve_exact(end - this.incoming.len());
                this.incoming.resize(end, 0);
            }
            let mut room = ReadBuf::new(&mut this.incoming[this.sealed.end..end]);
            ready!(Pin::new(&mut this.stream).poll_read(cx, &mut room))?;
            match room.filled().len() {
                0 if this.sealed.is_empty() => return Poll::Ready(Ok(())),
                0 => return Poll::Ready(Err(ErrorKind::UnexpectedEof.into())),
                length => this.sealed.end += length,
            }
        }
        let length = this.plain.len().min(buffer.remaining());
        buffer.put_slice(&this.incoming[this.plain.start..][..length]);
        this.plain.start += length;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Records<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let full = LENGTH_BYTES + RECORD_BYTES_MAX;
        if this.sent.is_some() || this.outgoing.len() == full {
            ready!(this.poll_send(cx))?;
        }
        if this.outgoing.is_empty() {
            this.outgoing.extend([0; LENGTH_BYTES]);
        }
        let length = bytes.len().min(full - this.outgoing.len());
        this.outgoing.extend_from_slice(&bytes[..length]);
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// Not `InvalidData`, which would put the blame on a block.
fn damaged() -> io::Error {
    io::Error::new(ErrorKind::ConnectionAborted, "the connection's bytes were changed on the way")
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    fn end<S>(stream: S, cipher: Cipher, [sends, reads]: [u8; 2]) -> Records<S> {
        Records::new(stream, Key::new(cipher, [sends; 32]), Key::new(cipher, [reads; 32]))
    }

    async fn seal(sender: &mut Records<Vec<u8>>, text: &str) -> Vec<u8> {
        sender.write_all(text.as_bytes()).await.unwrap();
        sender.flush().await.unwrap();
        std::mem::take(&mut sender.stream)
    }

    async fn three_records(key: u8) -> [Vec<u8>; 3] {
        let sender = &mut end(Vec::new(), Cipher::Aes, [key, 0]);
        [seal(sender, "one ").await, seal(sender, "two ").await, seal(sender, "six").await]
    }

    /// What comes through, and whether the stream ends in good order.
    async fn read(wire: &[u8]) -> (String, bool) {
        let (mut reader, mut bytes) = (end(wire, Cipher::Aes, [2, 1]), Vec::new());
        let is_sound = reader.read_to_end(&mut bytes).await.is_ok();
        assert_eq!(reader.read(&mut [0]).await.ok(), is_sound.then_some(0));
        (String::from_utf8(bytes).unwrap(), is_sound)
    }

    #[tokio::test]
    async fn bytes_come_through_a_narrow_stream_in_either_cipher() {
        let mut bytes = vec![0; 3 * RECORD_BYTES_MAX];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        for (cipher, width) in [(Cipher::Aes, 1001), (Cipher::ChaCha, 1 << 20)] {
            let (near, far) = tokio::io::duplex(width);
            let (mut sender, mut reader, mut came) =
                (end(near, cipher, [1, 2]), end(far, cipher, [2, 1]), Vec::new());
            let send = async {
                let (small, large) = bytes.split_at(30_000);
                for piece in small.chunks(701).chain([&[][..], large]) {
                    sender.write_all(piece).await?;
                    sender.flush().await?;
                }
                sender.shutdown().await
            };
            tokio::try_join!(send, reader.read_to_end(&mut came)).unwrap();
            assert!(came == bytes);
        }
    }

    #[tokio::test]
    async fn nothing_is_read_from_a_changed_bit_on() {
        let [one, two, six] = three_records(1).await;
        let wire = [&one[..], &two, &six].concat();
        assert_eq!(read(&wire).await, ("one two six".into(), true));
        assert!(!wire.windows(4).any(|bytes| bytes == b"two "));
        for bit in 8 * one.len()..8 * (one.len() + two.len()) {
            let mut wire = wire.clone();
            wire[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(read(&wire).await, ("one ".into(), false), "bit {bit}");
        }
    }

    #[tokio::test]
    async fn a_record_that_is_cut_dropped_repeated_or_sent_back_is_refused() {
        let ([one, two, six], [_, own, _]) = (three_records(1).await, three_records(2).await);
        let cuts = (1..two.len()).map(|length| two[..length].to_vec());
        for rest in cuts.chain([[&six[..], &two].concat(), [&one[..], &two].concat(), six.clone(), own]) {
            assert_eq!(read(&[&one[..], &rest].concat()).await, ("one ".into(), false));
        }
    }

    #[tokio::test]
    async fn both_ends_move_to_the_next_key_together() {
        let mut sender = end(Vec::new(), Cipher::Aes, [1, 2]);
        sender.sealer.bytes = KEY_BYTES_MAX - 1;
        let wire = [seal(&mut sender, "old ").await, seal(&mut sender, "new").await].concat();
        assert_eq!(read(&wire).await, ("old ".into(), false));
        let (mut reader, mut text) = (end(&wire[..], Cipher::Aes, [2, 1]), String::new());
        reader.opener.bytes = KEY_BYTES_MAX - 1;
        reader.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "old new");
    }
}
