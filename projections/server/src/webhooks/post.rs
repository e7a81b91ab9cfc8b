//! One call of a webhook.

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
    pub(super) async fn post(&self) -> Result<(), Failure> {
        let status = match tokio::time::timeout(TIMEOUT, self.connect_and_send()).await {
            Ok(answer) => answer.map_err(|error| Failure::Passing(error.to_string()))?,
            Err(_) => return Err(Failure::Passing(format!("no answer in {TIMEOUT:?}"))),
        };
        let why = format!("it answered {status}");
        match status.as_u16() {
            200..300 => Ok(()),
            300..400 => Err(Failure::Lasting(format!("{why}, and redirects are not followed"))),
            408 | 425 | 429 | 500.. => Err(Failure::Passing(why)),
            _ => Err(Failure::Lasting(why)),
        }
    }

    async fn connect_and_send(&self) -> Result<StatusCode, Failed> {
        let stream = TcpStream::connect((&*self.url.host, self.url.port)).await?;
        if self.url.is_https {
            let name = self.url.host.clone().try_into()?;
            self.send(connector().await?.connect(name, stream).await?).await
        } else {
            self.send(stream).await
        }
    }

    /// The answer's body is not read.
    async fn send(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> Result<StatusCode, Failed> {
        let mut request = Request::post(&self.url.path_and_query)
            .header(header::HOST, &self.url.authority)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::USER_AGENT, concat!("orch/", env!("CARGO_PKG_VERSION")))
            .header("orch-seq", self.seq)
            .header("orch-delivery", &self.delivery);
        if let Some(authorization) = &self.url.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request = request.body(Body::from(self.event.clone()))?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let mut response = std::pin::pin!(sender.send_request(request));
        let response = tokio::select! {
            response = &mut response => response,
            _ = connection => response.await,
        };
        Ok(response?.status())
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
