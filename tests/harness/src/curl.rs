//! HTTP through clients that are not orch's.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    process::Command,
    time::Duration,
};

use serde_json::Value;

use super::Cli;

#[derive(Debug)]
pub struct Reply {
    /// 0 if there was no answer.
    pub status: u16,
    head: String,
    pub body: String,
}

/// `args` end with the URL.
pub fn curl(args: &[&str]) -> Reply {
    let mut curl = Command::new("curl");
    let printed = curl.args(["-q", "-sig", "--noproxy", "*", "-m", "60"]).args(args).output();
    let printed = String::from_utf8_lossy(&printed.unwrap().stdout).into_owned();
    let (head, body) = printed.split_once("\r\n\r\n").unwrap_or_default();
    let status = head.split(' ').nth(1).map_or(0, |status| status.parse().unwrap());
    Reply { status, head: head.into(), body: body.into() }
}

/// Sends a request without a body as it is written, and gives the whole reply. `head` is its lines,
/// and should ask for HTTP/1.0, so that the server closes the connection.
pub fn raw_http(address: impl Into<SocketAddr>, head: &str) -> io::Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address.into())?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    stream.write_all(format!("{head}\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut reply)?;
    Ok(reply)
}

impl Cli {
    /// Calls a route such as `GET /v1/status` on the socket, with further arguments for curl.
    pub fn api(&self, route: &str, more: &[&str]) -> Reply {
        let (method, path) = route.split_once(' ').unwrap();
        let (socket, url) = (self.data_dir().join("orch.sock"), format!("http://localhost{path}"));
        curl(&[&["--unix-socket", socket.to_str().unwrap(), "-X", method], more, &[&url]].concat())
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.status, 200, "{}", self.body);
        &self.body
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.ok()).unwrap()
    }

    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
