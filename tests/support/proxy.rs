//! A TCP proxy between the product and a server on loopback, for injecting faults.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

/// What the proxy does with a chunk of bytes.
pub enum Passage {
    Whole,
    /// Half of them pass, and the connection is closed.
    Cut,
    /// Half of them pass, and then nothing, as if the sender had been frozen.
    Frozen,
}

/// Returns `url` routed through a new proxy. For each connection, `port` maps the URL's port to the one to use.
pub fn proxied(
    url: &str,
    mut port: impl FnMut(u16) -> u16 + Send + 'static,
    decide: impl Fn(&[u8]) -> Passage + Clone + Send + 'static,
) -> String {
    let mut url = url::Url::parse(url).unwrap();
    assert_eq!(url.host_str(), Some("127.0.0.1"), "this test is for the test bed's server only");
    let (listener, usual) = (TcpListener::bind("127.0.0.1:0").unwrap(), url.port().unwrap());
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port(usual))) else { continue };
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (from, to, decide) =
                    (from.try_clone().unwrap(), to.try_clone().unwrap(), decide.clone());
                thread::spawn(move || pump(from, to, decide));
            }
        }
    });
    url.into()
}

fn pump(mut from: TcpStream, mut to: TcpStream, decide: impl Fn(&[u8]) -> Passage) {
    let mut buffer = [0; 1 << 14];
    let _ = to.set_nodelay(true);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let passage = decide(&buffer[..length]);
        let is_whole = matches!(passage, Passage::Whole);
        let sent = to.write_all(&buffer[..if is_whole { length } else { length / 2 }]);
        if matches!(passage, Passage::Frozen) {
            let _ = std::io::copy(&mut from, &mut std::io::sink());
        }
        if sent.is_err() || !is_whole {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
