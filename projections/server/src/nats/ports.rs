//! The two ports of a server's NATS node. They are chosen once, and kept in a file.

use std::{
    fs, io,
    net::{IpAddr, TcpListener},
    path::Path,
};

use crate::store::replace_file;

const FILE: &str = "ports";
const USUAL_API_PORT: u16 = 7400;
const USUAL_PORTS: [u16; 2] = [4222, 6222];
const FIRST_UNPRIVILEGED: u16 = 1024;
/// Linux gives those from here on to outgoing connections, which could take one while NATS is down.
const FIRST_EPHEMERAL: u16 = 32_768;
/// From a port that is in use to the next to try. It is clear of those of neighbouring servers.
const STEP: usize = 101;

/// For clients, and for other nodes.
pub(crate) fn of(data_dir: &Path, ip: IpAddr, api_port: Option<u16>) -> io::Result<[u16; 2]> {
    let path = data_dir.join(super::FOLDER).join(FILE);
    let named = |error: io::Error| io::Error::other(format!("{}: {error}", path.display()));
    match fs::read_to_string(&path) {
        Ok(text) => {
            let ports: Result<Vec<u16>, _> = text.split_whitespace().map(str::parse).collect();
            let ports = ports.ok().and_then(|ports| ports.try_into().ok());
            ports.ok_or_else(|| named(io::Error::other("it must hold two port numbers")))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let api_port = api_port.unwrap_or(USUAL_API_PORT);
            let [client, route] = USUAL_PORTS.map(|usual| first_free(ip, beside(api_port, usual)));
            let ((client, _held), (route, _)) = (client?, route?);
            replace_file(&path, format!("{client} {route}\n").as_bytes()).map_err(named)?;
            Ok([client, route])
        }
        Err(error) => Err(named(error)),
    }
}

/// As far from the usual port as the API is from its own, so that servers can share an address.
fn beside(api_port: u16, usual: u16) -> u16 {
    let port = i32::from(usual) + i32::from(api_port) - i32::from(USUAL_API_PORT);
    let span = i32::from(FIRST_EPHEMERAL - FIRST_UNPRIVILEGED);
    FIRST_UNPRIVILEGED + (port - i32::from(FIRST_UNPRIVILEGED)).rem_euclid(span) as u16
}

fn first_free(ip: IpAddr, from: u16) -> io::Result<(u16, TcpListener)> {
    for port in (from..=u16::MAX).step_by(STEP) {
        match TcpListener::bind((ip, port)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            bound => return Ok((port, bound?)),
        }
    }
    Err(io::Error::other(format!("{ip} has no free port for NATS")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_port_of_the_api_has_two_others_that_anyone_may_bind() {
        assert_eq!(USUAL_PORTS.map(|usual| beside(7401, usual)), [4223, 6223]);
        for api_port in 1..=u16::MAX {
            let [client, route] = USUAL_PORTS.map(|usual| beside(api_port, usual));
            assert!(client != route && client != api_port && route != api_port);
            assert!(client.min(route) >= FIRST_UNPRIVILEGED && client.max(route) < FIRST_EPHEMERAL);
        }
    }
}
