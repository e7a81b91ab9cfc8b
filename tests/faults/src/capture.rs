//! Keeps every packet that crosses the run's own network, to be searched afterwards.

use std::{
    io,
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use rustix::net::{AddressFamily, Protocol, RecvFlags, SocketType, recv, socket, sockopt};

/// `ETH_P_ALL`, in the network's byte order.
const EVERY_PROTOCOL: NonZeroU32 = NonZeroU32::new(3u16.to_be() as u32).unwrap();
/// So that none is dropped while this thread waits for the processor.
const BUFFER_BYTES: usize = 256 << 20;
const MAX_PACKET_BYTES: usize = 128 << 10;

pub(crate) struct Capture {
    is_over: Arc<AtomicBool>,
    reading: JoinHandle<Vec<u8>>,
}

impl Capture {
    /// It sees all interfaces of this thread's namespace, and so both ends of the bridge.
    pub(crate) fn start() -> io::Result<Self> {
        let every = Some(Protocol::from_raw(EVERY_PROTOCOL));
        let socket = socket(AddressFamily::PACKET, SocketType::RAW, every)?;
        sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES))?;
        sockopt::set_socket_timeout(
            &socket,
            sockopt::Timeout::Recv,
            Some(Duration::from_millis(100)),
        )?;
        let is_over = Arc::new(AtomicBool::new(false));
        let is_to_end = is_over.clone();
        let reading = thread::spawn(move || {
            let (mut all, mut packet) = (Vec::new(), vec![0; MAX_PACKET_BYTES]);
            while !is_to_end.load(Ordering::Relaxed) {
                if let Ok((length, _)) = recv(&socket, &mut packet[..], RecvFlags::empty()) {
                    all.extend_from_slice(&packet[..length]);
                }
            }
            all
        });
        Ok(Capture { is_over, reading })
    }

    /// With all that is not text replaced.
    pub(crate) fn finish(self) -> String {
        self.is_over.store(true, Ordering::Relaxed);
        let mut all = self.reading.join().unwrap();
        all.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = 0);
        String::from_utf8(all).expect("it is ASCII")
    }
}
