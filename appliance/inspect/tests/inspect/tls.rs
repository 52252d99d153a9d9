//! ClientHellos that `rustls` wrote.

use std::sync::Arc;

use picket_inspect::Refusal::*;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::http1::{PUBLIC, read};
use crate::model::link::Link;

/// A hello in records of `record_len` bytes. One for an address has no server name.
#[expect(deprecated, reason = "a hello needs no post-quantum key exchange")]
pub fn hello(name: &str, record_len: usize) -> Vec<u8> {
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
    let name = name.to_owned().try_into().unwrap();
    let (mut client, mut record) = (
        ClientConnection::new(Arc::new(config), name).unwrap(),
        vec![],
    );
    client.write_tls(&mut record).unwrap();
    let wrap =
        |piece: &[u8]| [&[22, 3, 1], &(piece.len() as u16).to_be_bytes()[..], piece].concat();
    record[5..].chunks(record_len).flat_map(wrap).collect()
}

#[test]
fn the_name_is_read_over_any_records_and_the_rest_is_opaque() {
    for record_len in [1, 3, 100, 16_384] {
        let stream = [hello("api.example", record_len), vec![23; 100]].concat();
        assert_eq!(read(&stream).unwrap(), ["TLS api.example"]);
        assert_eq!(read(&hello("192.0.2.1", record_len)).unwrap(), ["TLS"]);
        assert_eq!(read(&hello("secret.example", record_len)), Err(Denied));
    }
}

#[test]
fn only_a_well_formed_hello_at_the_start_is_one() {
    let good = hello("api.example", 16_384);
    let name = good.windows(3).position(|it| it == b"api").unwrap();
    for (at, byte, refusal) in [
        (1, 2, UnknownProtocol),
        (5, 2, UnknownProtocol),
        (6, 2, TooLarge),
        (name + 3, 0, Ambiguous),
        (name - 1, 3, Ambiguous),
    ] {
        let mut bad = good.clone();
        bad[at] = byte;
        assert_eq!(read(&bad), Err(refusal), "byte {at}");
    }
    assert_eq!(read(&[PUBLIC, &good].concat()), Err(UnknownProtocol));
}

#[test]
fn the_name_is_kept_to_be_judged_again() {
    let mut link = Link::open();
    link.send(&hello("api.example", 50)).unwrap();
    let server_name = Some(&b"api.example"[..]);
    let judge =
        &mut |it: &picket_policy::Request<'_>| *it != picket_policy::Request::Tls { server_name };
    assert_eq!(
        link.stream.judge_again(&mut link.workspace, judge),
        Err(Denied)
    );
}
