//! One POST to a URL that a user has named.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use http::{StatusCode, header};
use orch_core::Seq;
use reqwest::{Client, Url, redirect::Policy};
use tokio::sync::OnceCell;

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

impl Post {
    /// The answer's body may have `max_bytes`. With 0, it is not read.
    pub(crate) async fn send(self, max_bytes: usize) -> Result<(StatusCode, Bytes), String> {
        let patience = self.timeout;
        let answer = tokio::time::timeout(patience, self.exchange(max_bytes)).await;
        answer.map_err(|_| format!("no answer in {patience:?}"))?.map_err(|error| {
            let causes = std::iter::successors(Some(&*error as &dyn Error), |&it| it.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        })
    }

    async fn exchange(self, max_bytes: usize) -> Result<(StatusCode, Bytes), Failed> {
        let mut request =
            client().await?.post(self.url).header(header::CONTENT_TYPE, "application/json");
        for (name, value) in self.headers {
            request = request.header(name, value);
        }
        let mut reply =
            request.body(self.body).send().await.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while max_bytes > 0
            && let Some(piece) = reply.chunk().await.map_err(reqwest::Error::without_url)?
        {
            body.extend(piece);
            if body.len() > max_bytes {
                let limit = orch_core::format_bytes(max_bytes as u64);
                return Err(format!("its answer is larger than {limit}").into());
            }
        }
        Ok((reply.status(), body.into()))
    }
}

/// The system's roots are read at the first call.
async fn client() -> Result<&'static Client, Failed> {
    static CLIENT: OnceCell<Client> = OnceCell::const_new();
    let make = || async {
        let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?;
        let tls = orch_trust::trusting(found.certs).with_no_client_auth();
        let client = Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent(concat!("orch/", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .redirect(Policy::none())
            // A connection that the other end has dropped meanwhile would cost a try.
            .pool_max_idle_per_host(0);
        Ok(client.build()?)
    };
    CLIENT.get_or_try_init(make).await
}
