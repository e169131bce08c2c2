//! The UDP port that all of a transport's peers share.

use std::net::UdpSocket;

use socket2::SockRef;

/// Linux's default holds about a hundred datagrams, which a few peers fill between two reads. It grants no more than
/// `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 4 << 20;

/// Makes room for the bursts of many peers.
pub(crate) fn for_many(socket: UdpSocket) -> UdpSocket {
    if let Err(error) = SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER) {
        tracing::warn!(%error, "cannot enlarge a UDP port's receive buffer, so bursts of datagrams will be lost");
    }
    socket
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_that_overflows_a_default_socket_is_kept() {
        let (sender, port) =
            (UdpSocket::bind("127.0.0.1:0").unwrap(), for_many(UdpSocket::bind("127.0.0.1:0").unwrap()));
        port.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        for _ in 0..150 {
            sender.send_to(&[0; 1200], port.local_addr().unwrap()).unwrap();
        }
        for _ in 0..150 {
            assert_eq!(port.recv(&mut [0; 1200]).unwrap(), 1200);
        }
    }
}
