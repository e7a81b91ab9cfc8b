//! How both ends carry an agent's session: each message is named MessagePack, after its length as
//! 4 big-endian bytes.

use std::{io, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
};

/// The `Upgrade` header of a session.
pub const PROTOCOL: &str = "orch-session/1";
/// A hello names every attempt on its host.
pub const MAX_FROM_AGENT_BYTES: usize = 16 << 20;
/// A whole slice holds every spec that its host runs.
pub(crate) const MAX_TO_AGENT_BYTES: usize = 256 << 20;

/// Messages that wait are written together, up to this size.
const BATCH_BYTES: usize = 64 * 1024;
/// A peer that takes no batch for this long is gone.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const LENGTH_BYTES: usize = 4;

/// Memory is taken as the bytes arrive, and none is kept between messages.
pub async fn read<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    max_bytes: usize,
) -> io::Result<T> {
    let invalid = |problem: String| io::Error::new(io::ErrorKind::InvalidData, problem);
    let length = stream.read_u32().await? as usize;
    if length > max_bytes {
        return Err(invalid(format!("a message has {length} bytes, and the limit is {max_bytes}")));
    }
    let mut bytes = Vec::with_capacity(length.min(BATCH_BYTES));
    if stream.take(length as u64).read_to_end(&mut bytes).await? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    rmp_serde::from_slice(&bytes).map_err(|error| invalid(format!("bad message: {error}")))
}

/// Waits for as long as the peer does not read.
pub async fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    encode(message, &mut bytes);
    stream.write_all(&bytes).await?;
    stream.flush().await
}

/// Carries messages both ways, until the stream ends or all that `outgoing` will give is written.
pub async fn pump<In: DeserializeOwned, Out: Serialize>(
    stream: impl AsyncRead + AsyncWrite,
    max_incoming_bytes: usize,
    incoming: mpsc::Sender<In>,
    mut outgoing: mpsc::Receiver<Out>,
) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let reading = async {
        loop {
            // With nobody left to listen, last words may still be on their way out.
            let _ = incoming.send(read(&mut reader, max_incoming_bytes).await?).await;
        }
    };
    let writing = async {
        while let Some(first) = outgoing.recv().await {
            let mut batch = Vec::new();
            encode(&first, &mut batch);
            while batch.len() < BATCH_BYTES
                && let Ok(next) = outgoing.try_recv()
            {
                encode(&next, &mut batch);
            }
            send(&mut writer, &batch).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = reading => ended,
        ended = writing => ended,
    }
}

fn encode(message: &impl Serialize, batch: &mut Vec<u8>) {
    let start = batch.len() + LENGTH_BYTES;
    batch.resize(start, 0);
    rmp_serde::encode::write_named(batch, message).expect("messages always encode");
    let length = u32::try_from(batch.len() - start).unwrap_or(u32::MAX);
    batch[start - LENGTH_BYTES..start].copy_from_slice(&length.to_be_bytes());
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    let sending = async {
        stream.write_all(bytes).await?;
        stream.flush().await
    };
    tokio::time::timeout(WRITE_TIMEOUT, sending).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn all_that_was_sent_arrives_in_order_before_the_end() {
        let (near, mut far) = tokio::io::duplex(16);
        let ((send, outgoing), (incoming, _)) = (mpsc::channel(100), mpsc::channel::<u8>(1));
        (0..100).for_each(|length| send.try_send("x".repeat(length * 50)).unwrap());
        drop(send);
        tokio::spawn(pump(near, 1, incoming, outgoing));
        for length in 0..100 {
            assert_eq!(read::<String>(&mut far, 5000).await.unwrap().len(), length * 50);
        }
        let end = read::<String>(&mut far, 5000).await.unwrap_err();
        assert_eq!(end.kind(), io::ErrorKind::UnexpectedEof);
    }

    #[tokio::test]
    async fn an_oversized_cut_or_garbled_message_is_an_error() {
        for (mut bytes, problem) in [
            (&b"\xff\xff\xff\xff"[..], "the limit is 9"),
            (b"\0\0\0\x03\xa1a", "end of file"),
            (b"\0\0\0\x01\xc1", "bad message"),
        ] {
            let error = read::<String>(&mut bytes, 9).await.unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}
