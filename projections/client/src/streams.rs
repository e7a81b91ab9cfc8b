//! Replies that arrive piece by piece. Each `next` may be cancelled without losing anything.

use std::marker::PhantomData;

use bytes::{Buf, Bytes, BytesMut};
use orch_api::ErrorBody;
use orch_core::{Seq, model::limits::MAX_RECORD_BYTES};
use serde::de::DeserializeOwned;

use crate::{ClientError, transport::Body};

/// The largest event, with room for what JSON adds to it.
const MAX_LINE_BYTES: usize = 16 * MAX_RECORD_BYTES;
/// The largest record, with room for its envelope.
const MAX_FRAME_BYTES: usize = 2 * MAX_RECORD_BYTES;
const LENGTH_BYTES: usize = 4;

#[derive(Debug)]
pub(crate) struct Pieces {
    body: Body,
    buffer: BytesMut,
    head_seq: Option<Seq>,
}

impl Pieces {
    pub(crate) fn new(body: Body, head_seq: Option<Seq>) -> Self {
        Pieces { body, buffer: BytesMut::new(), head_seq }
    }

    async fn next(
        &mut self,
        split: fn(&mut BytesMut) -> Result<Option<Bytes>, ClientError>,
    ) -> Result<Option<Bytes>, ClientError> {
        loop {
            if let Some(piece) = split(&mut self.buffer)? {
                return Ok(Some(piece));
            }
            match self.body.chunk().await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(ClientError::Broken("the reply was cut short".into())),
            }
        }
    }
}

/// One JSON value a line.
#[derive(Debug)]
pub struct Lines<T> {
    pieces: Pieces,
    item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Lines<T> {
    pub(crate) fn new(pieces: Pieces) -> Self {
        Lines { pieces, item: PhantomData }
    }

    /// On a stream of events: the last committed `seq` when it began.
    pub fn head_seq(&self) -> Option<Seq> {
        self.pieces.head_seq
    }

    pub async fn next(&mut self) -> Result<Option<T>, ClientError> {
        let Some(line) = self.pieces.next(split_line).await? else { return Ok(None) };
        if line.starts_with(br#"{"error":"#) {
            let body: ErrorBody = serde_json::from_slice(&line).map_err(ClientError::bad_reply)?;
            return Err(body.error.into());
        }
        serde_json::from_slice(&line).map(Some).map_err(ClientError::bad_reply)
    }
}

/// Records as they are stored, unchecked.
#[derive(Debug)]
pub struct Records(pub(crate) Pieces);

impl Records {
    /// The last committed `seq` when the stream began.
    pub fn head_seq(&self) -> Option<Seq> {
        self.0.head_seq
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, ClientError> {
        self.0.next(split_frame).await
    }
}

fn split_line(buffer: &mut BytesMut) -> Result<Option<Bytes>, ClientError> {
    match buffer.iter().position(|byte| *byte == b'\n') {
        Some(end) => Ok(Some(buffer.split_to(end + 1).freeze())),
        None if buffer.len() > MAX_LINE_BYTES => {
            Err(ClientError::BadReply(format!("a line is longer than {MAX_LINE_BYTES} bytes")))
        }
        None => Ok(None),
    }
}

fn split_frame(buffer: &mut BytesMut) -> Result<Option<Bytes>, ClientError> {
    let Some(length) = buffer.first_chunk::<LENGTH_BYTES>() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    if length > MAX_FRAME_BYTES {
        return Err(ClientError::BadReply(format!("a record claims to have {length} bytes")));
    }
    if buffer.len() < LENGTH_BYTES + length {
        return Ok(None);
    }
    buffer.advance(LENGTH_BYTES);
    Ok(Some(buffer.split_to(length).freeze()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_given_only_once_it_is_whole() {
        let mut buffer = BytesMut::from(&b"\0\0\0\x03ab"[..]);
        assert_eq!(split_frame(&mut buffer).unwrap(), None);
        buffer.extend_from_slice(b"c\0\0");
        assert_eq!(split_frame(&mut buffer).unwrap().unwrap(), "abc");
        assert_eq!(split_frame(&mut buffer).unwrap(), None);
    }

    #[test]
    fn an_impossible_length_is_refused_at_once() {
        let error = split_frame(&mut BytesMut::from(&[0xff; 4][..])).unwrap_err();
        assert!(error.to_string().contains("claims to have 4294967295 bytes"));
    }
}
