//! The client against a scripted socket, for faults that a real server cannot show on cue.

use std::{fs, os::fd::AsRawFd, path::Path};

use orch_api::*;
use orch_client::{Client, ClientError};
use orch_core::{JobKey, Name, RefusalKind};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixListener,
    task::JoinHandle,
};

const ACCEPTED: &str = r#"{"seq":7,"job":null}"#;

/// `None` hangs up instead of answering.
type Reply = Option<(u16, String)>;

struct Seen {
    connection: usize,
    key: Option<String>,
}

/// Answers requests that have no body, in order.
fn serve(folder: &Path, replies: Vec<Reply>) -> JoinHandle<Vec<Seen>> {
    let opened = fs::File::open(folder).unwrap();
    let path = format!("/proc/self/fd/{}/{SOCKET_FILE}", opened.as_raw_fd());
    let listener = UnixListener::bind(path).unwrap();
    tokio::spawn(async move {
        let (mut seen, mut open, mut connection) = (Vec::new(), None, 0);
        for reply in replies {
            let mut stream = match open.take() {
                Some(stream) => stream,
                None => {
                    connection += 1;
                    BufReader::new(listener.accept().await.unwrap().0)
                }
            };
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(stream.read_line(&mut head).await.unwrap(), 0, "the client hung up");
            }
            let key = head.lines().find(|line| line.starts_with(IDEMPOTENCY_HEADER));
            seen.push(Seen { connection, key: key.map(String::from) });
            if let Some((status, body)) = reply {
                let length = body.len();
                let reply = format!("HTTP/1.1 {status} \r\ncontent-length: {length}\r\n\r\n{body}");
                stream.write_all(reply.as_bytes()).await.unwrap();
                open = Some(stream);
            }
        }
        seen
    })
}

fn refusal(kind: RefusalKind) -> String {
    format!(r#"{{"error":{{"kind":"{kind}","message":"no"}}}}"#)
}

fn web() -> JobKey {
    JobKey { namespace: Name::DEFAULT, name: "web".parse().unwrap() }
}

#[tokio::test]
async fn a_command_keeps_its_key_through_retries_and_the_next_has_another() {
    let folder = tempfile::tempdir().unwrap();
    let (busy, accepted) = ((503, refusal(RefusalKind::Unavailable)), (200, ACCEPTED.to_owned()));
    let server =
        serve(folder.path(), vec![None, Some(busy), Some(accepted.clone()), Some(accepted)]);
    let client = Client::local(folder.path());
    for _ in 0..2 {
        assert_eq!(client.stop(&web(), false).await.unwrap().seq, Some(7));
    }
    let seen = server.await.unwrap();
    let has_first_key = seen.iter().map(|request| request.key == seen[0].key);
    assert_eq!(has_first_key.collect::<Vec<_>>(), [true, true, true, false]);
    assert_eq!(seen.iter().map(|request| request.connection).collect::<Vec<_>>(), [1, 2, 2, 2]);
}

#[tokio::test]
async fn a_final_refusal_is_not_retried() {
    let folder = tempfile::tempdir().unwrap();
    serve(folder.path(), vec![Some((507, refusal(RefusalKind::Storage)))]);
    let error = Client::local(folder.path()).stop(&web(), false).await.unwrap_err();
    assert_eq!(error.refusal(), Some(RefusalKind::Storage));
}

#[tokio::test]
async fn a_missing_or_dead_socket_means_no_server() {
    let folder = tempfile::tempdir().unwrap();
    let client = Client::local(folder.path());
    assert!(matches!(client.stop(&web(), false).await, Err(ClientError::NoServer { .. })));
    drop(UnixListener::bind(folder.path().join(SOCKET_FILE)).unwrap());
    assert!(matches!(client.job(&web()).await, Err(ClientError::NoServer { .. })));
}

#[tokio::test]
async fn a_data_folder_may_be_deeper_than_a_socket_address_allows() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("deep".repeat(50));
    fs::create_dir(&folder).unwrap();
    serve(&folder, vec![Some((200, ACCEPTED.into()))]);
    assert_eq!(Client::local(folder).stop(&web(), true).await.unwrap().seq, Some(7));
}

#[tokio::test]
async fn a_stream_that_fails_or_is_cut_does_not_pass_for_complete() {
    let failed = (refusal(RefusalKind::Storage) + "\n", "no");
    let cut = (r#"{"se"#.into(), "the connection to the server broke: the reply was cut short");
    for (end, expected) in [failed, cut] {
        let folder = tempfile::tempdir().unwrap();
        serve(folder.path(), vec![Some((200, format!("{{\"seq\":0}}\n{end}")))]);
        let client = Client::local(folder.path());
        let mut events = client.events(&EventsQuery::default()).await.unwrap();
        assert_eq!(events.next().await.unwrap().unwrap()["seq"], 0);
        assert_eq!(events.next().await.unwrap_err().to_string(), expected);
    }
}

#[tokio::test]
async fn a_reply_past_the_limit_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let opened = fs::File::open(folder.path()).unwrap();
    let listener =
        UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET_FILE}", opened.as_raw_fd()));
    let listener = listener.unwrap();
    let heads = ["200 \r\ncontent-length: 9000000000", "400 \r\nconnection: close"];
    tokio::spawn(async move {
        for head in heads {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            stream.read_line(&mut String::new()).await.unwrap();
            stream.write_all(format!("HTTP/1.1 {head}\r\n\r\n").as_bytes()).await.unwrap();
            tokio::spawn(async move { while stream.write_all(&[b' '; 1 << 16]).await.is_ok() {} });
        }
    });
    for limit in ["over 512 MiB", "over 4 MiB"] {
        let error = Client::local(folder.path()).job(&web()).await.unwrap_err();
        assert!(error.to_string().contains(limit), "{error}");
    }
}
