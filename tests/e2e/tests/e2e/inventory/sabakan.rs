//! A stand-in for sabakan on loopback. It also takes a hook's calls, at `/hook`.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use serde_json::{Value, json};

#[derive(Default)]
pub(super) struct Data {
    machines: Vec<Value>,
    /// Answered in place of the machines.
    pub answer: Option<String>,
    pub queries: Vec<Value>,
    pub calls: Vec<Value>,
    pub hook_fails: bool,
}

pub(super) struct Sabakan {
    pub address: SocketAddr,
    data: Arc<Mutex<Data>>,
}

impl Sabakan {
    pub(super) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let sabakan = Sabakan { address: listener.local_addr().unwrap(), data: Arc::default() };
        let data = Arc::downgrade(&sabakan.data);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(data) = data.upgrade() else { return };
                // A server may be killed in the middle of a request.
                let _ = answer(&stream, &data);
            }
        });
        sabakan
    }

    pub(super) fn data(&self) -> MutexGuard<'_, Data> {
        self.data.lock().unwrap()
    }

    pub(super) fn add(&self, serial: &str, role: &str, rack: u32, address: IpAddr) {
        self.data().machines.push(json!({
            "spec": {
                "serial": serial, "labels": [{"name": "product", "value": "vm"}], "rack": rack,
                "indexInRack": 1, "role": role, "ipv4": [address],
                "registerDate": "2025-01-01T00:00:00Z", "retireDate": "2035-01-01T00:00:00Z",
            },
            "status": {"state": "HEALTHY"},
        }));
    }

    pub(super) fn set(&self, serial: &str, state: &str) {
        let mut data = self.data();
        let machine = data.machines.iter_mut().find(|it| it["spec"]["serial"] == serial).unwrap();
        machine["status"]["state"] = state.into();
    }
}

impl Drop for Sabakan {
    fn drop(&mut self) {
        self.data = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}

fn answer(mut stream: &TcpStream, data: &Mutex<Data>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let (request, mut data): (Value, _) = (serde_json::from_slice(&body)?, data.lock().unwrap());
    let (status, body) = if head.starts_with("POST /graphql ") {
        let (hidden, duration) = (&request["variables"]["notHaving"]["states"], data.queries.len());
        let mut machines = data.machines.clone();
        machines.retain(|it| {
            !hidden.as_array().is_some_and(|all| all.contains(&it["status"]["state"]))
        });
        machines.iter_mut().for_each(|machine| machine["status"]["duration"] = duration.into());
        data.queries.push(request);
        let reply = json!({"data": {"searchMachines": machines}}).to_string();
        (200, data.answer.clone().unwrap_or(reply))
    } else if head.starts_with("POST /hook") {
        data.calls.push(request);
        (if data.hook_fails { 503 } else { 200 }, String::new())
    } else {
        (404, String::new())
    };
    drop(data);
    write!(stream, "HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}
