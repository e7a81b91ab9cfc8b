//! Notices a client that has stopped reading, so that its connection can be closed.

use std::{
    future::pending,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::watch,
    time::timeout,
};

/// A client that has nothing to read, or that reads slowly, is never held to this.
const LONGEST_STALL: Duration = Duration::from_secs(30);

/// A stream that says whether its last write had to wait.
pub(crate) struct Watched<S> {
    stream: S,
    is_blocked: bool,
    changes: watch::Sender<bool>,
}

/// The future ends once the stream has taken no write for too long.
pub(crate) fn watch<S>(stream: S) -> (Watched<S>, impl Future<Output = ()>) {
    let (changes, mut blocked) = watch::channel(false);
    let stalled = async move {
        while blocked.wait_for(|is_blocked| *is_blocked).await.is_ok() {
            match timeout(LONGEST_STALL, blocked.changed()).await {
                Ok(Ok(())) => {}
                Ok(Err(_closed)) => break,
                Err(_) => return,
            }
        }
        pending().await
    };
    (Watched { stream, is_blocked: false, changes }, stalled)
}

impl<S: Unpin> Watched<S> {
    fn note<T>(&mut self, write: impl FnOnce(Pin<&mut S>) -> Poll<T>) -> Poll<T> {
        let result = write(Pin::new(&mut self.stream));
        if self.is_blocked != result.is_pending() {
            self.is_blocked = result.is_pending();
            self.changes.send_replace(self.is_blocked);
        }
        result
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.note(|stream| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.note(|stream| stream.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.note(|stream| stream.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.note(|stream| stream.poll_shutdown(context))
    }
}
