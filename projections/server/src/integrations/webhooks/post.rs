//! One POST to a URL that a user has named.

use std::{error::Error, sync::Arc, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use http::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use orch_core::Seq;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::OnceCell,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, RootCertStore},
};

use super::url::Url;

const TIMEOUT: Duration = Duration::from_secs(10);

type Failed = Box<dyn Error + Send + Sync>;

pub(super) struct Call {
    pub url: Url,
    /// The same in every try of one delivery, also after a failover.
    pub delivery: String,
    pub seq: Seq,
    pub event: Bytes,
}

pub(super) enum Failure {
    Passing(String),
    Lasting(String),
}

impl Call {
    pub(super) async fn post(self) -> Result<(), Failure> {
        let headers = vec![("orch-seq", self.seq.to_string()), ("orch-delivery", self.delivery)];
        let post = Post { url: self.url, headers, body: self.event, timeout: TIMEOUT };
        let (status, _) = post.send(0).await.map_err(Failure::Passing)?;
        let why = format!("it answered {status}");
        match status.as_u16() {
            200..300 => Ok(()),
            300..400 => Err(Failure::Lasting(format!("{why}, and redirects are not followed"))),
            408 | 425 | 429 | 500.. => Err(Failure::Passing(why)),
            _ => Err(Failure::Lasting(why)),
        }
    }
}

/// Of JSON. Redirects are not followed.
pub(crate) struct Post {
    pub url: Url,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
    pub timeout: Duration,
}

type Answered = Result<(StatusCode, Bytes), Failed>;

impl Post {
    /// The answer's body may have `max_bytes`. With 0, it is not read.
    pub(crate) async fn send(&self, max_bytes: usize) -> Result<(StatusCode, Bytes), String> {
        match tokio::time::timeout(self.timeout, self.connect_and_send(max_bytes)).await {
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(_) => Err(format!("no answer in {:?}", self.timeout)),
        }
    }

    async fn connect_and_send(&self, max_bytes: usize) -> Answered {
        let stream = TcpStream::connect((&*self.url.host, self.url.port)).await?;
        if self.url.is_https {
            let name = self.url.host.clone().try_into()?;
            self.exchange(connector().await?.connect(name, stream).await?, max_bytes).await
        } else {
            self.exchange(stream, max_bytes).await
        }
    }

    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        max_bytes: usize,
    ) -> Answered {
        let mut request = Request::post(&self.url.path_and_query)
            .header(header::HOST, &self.url.authority)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::USER_AGENT, concat!("orch/", env!("CARGO_PKG_VERSION")));
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        if let Some(authorization) = &self.url.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request = request.body(Body::from(self.body.clone()))?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let mut answer = std::pin::pin!(async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = match max_bytes {
                0 => Bytes::new(),
                _ => axum::body::to_bytes(Body::new(body), max_bytes).await?,
            };
            Ok((head.status, body))
        });
        tokio::select! {
            answer = &mut answer => answer,
            _ = connection => answer.await,
        }
    }
}

/// The system's roots are read when the first https webhook is called.
async fn connector() -> Result<&'static TlsConnector, Failed> {
    static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();
    let load = || async {
        let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?;
        let mut roots = RootCertStore::empty();
        if roots.add_parsable_certificates(found.certs).0 == 0 {
            return Err("this server has no CA certificates; install ca-certificates".into());
        }
        let config = ClientConfig::builder_with_provider(orch_client::tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(TlsConnector::from(Arc::new(config)))
    };
    CONNECTOR.get_or_try_init(load).await
}
