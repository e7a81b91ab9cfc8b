//! Queries to the Prometheus that the server's operator has named.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use bytes::Bytes;
use orch_core::{Millis, Timestamp, spec::Number};
use reqwest::Url;
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::integrations::webhooks::Post;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Ample for an hour of one series.
const MAX_ANSWER_BYTES: usize = 1 << 20;
const QUERIES_AT_ONCE: usize = 16;

/// Its URL may hold a password, so nothing shows it.
#[derive(Clone)]
pub struct Prometheus {
    url: Url,
    turns: Arc<Semaphore>,
}

impl fmt::Debug for Prometheus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Prometheus(..)")
    }
}

impl FromStr for Prometheus {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let url = url.ok_or("write a URL such as http://127.0.0.1:9090")?;
        Ok(Prometheus { url, turns: Arc::new(Semaphore::new(QUERIES_AT_ONCE)) })
    }
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Answer {
    Success { data: Data },
    Error { error: String },
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Scalar(Point),
    Vector(Vec<Series>),
    Matrix(Vec<Series>),
}

#[derive(Deserialize)]
struct Series {
    value: Option<Point>,
    #[serde(default)]
    values: Vec<Point>,
}

/// A time in seconds, and a number.
type Point = (f64, String);

impl Prometheus {
    /// The points of the query's one series, oldest first.
    pub(super) async fn query(
        &self,
        query: &str,
        now: Timestamp,
        (window, offset): (Millis, Millis),
    ) -> Result<Vec<Number>, String> {
        let before = |back: u64| format!("{:.3}", now.0.saturating_sub(back) as f64 / 1000.0);
        let (start, end) = (before(offset.0.saturating_add(window.0)), before(offset.0));
        let (route, times) = match (window.0, offset.0) {
            // By Prometheus's own clock.
            (0, 0) => ("query", vec![]),
            (0, _) => ("query", vec![("time", end)]),
            _ => ("query_range", vec![("start", start), ("end", end), ("step", "1".into())]),
        };
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["api", "v1", route]);
        }
        url.query_pairs_mut().append_pair("query", query).extend_pairs(times);
        let _turn = self.turns.acquire().await;
        let post = Post { url, headers: Vec::new(), body: Bytes::new(), timeout: TIMEOUT };
        let sent = post.send(MAX_ANSWER_BYTES).await;
        let (status, body) = sent.map_err(|why| format!("cannot ask Prometheus: {why}"))?;
        match serde_json::from_slice(&body) {
            Ok(Answer::Success { data }) => points(data),
            Ok(Answer::Error { error }) => Err(format!("Prometheus says: {error}")),
            Err(_) => Err(format!("Prometheus answered {status}, and with no numbers")),
        }
    }
}

fn points(data: Data) -> Result<Vec<Number>, String> {
    let points = match data {
        Data::Scalar(point) => vec![point],
        Data::Vector(all) | Data::Matrix(all) => match <[Series; 1]>::try_from(all) {
            Ok([Series { value, values }]) => values.into_iter().chain(value).collect(),
            Err(all) if all.is_empty() => {
                return Err("it gives no series; add `or vector(0)` if that means no load".into());
            }
            Err(all) => return Err(format!("it gives {} series; make one with sum()", all.len())),
        },
    };
    let number = |(_, text): Point| text.parse().map(Number);
    points.into_iter().map(number).collect::<Result<_, _>>().map_err(|_| "it gives text".into())
}
