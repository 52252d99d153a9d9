//! The clients and the servers.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};
use pcap_tests::live::Nginx;
use picket_lab::{WAIT_LIMIT, accept_one, connect};

use super::network::{CLIENT, Network, SERVER};
use super::policy::INSPECTED;

const CONNECTIONS: u32 = 64;

#[derive(Clone, Copy)]
pub enum Version {
    Http1,
    Http2,
}

pub fn serve(network: &Network) -> Result<Nginx> {
    let http = "access_log off; keepalive_requests 100000000;
        server { listen 80; listen 90; listen 81 http2; listen 91 http2; return 200 'ok'; }";
    Nginx::start(&network.server, http)
}

/// Makes `count` small requests, one at a time on each connection.
pub fn get(network: &Network, first_port: u16, version: Version, count: u64) -> Result<()> {
    let mut command = Command::new("h2load");
    command.args([
        format!("--requests={count}"),
        format!("--clients={CONNECTIONS}"),
    ]);
    command.args([
        "-H",
        "accept: application/json",
        "-H",
        "accept-encoding: gzip",
    ]);
    command.args(matches!(version, Version::Http1).then_some("--h1"));
    let port = first_port + version as u16;
    command.arg(format!(
        "http://{}:{port}/api/v1/orders/12345?page=2",
        network.address
    ));
    let output = network.client.spawn(&mut command)?.finish()?;
    ensure!(
        output.contains(&format!(" {count} 2xx")),
        "some requests failed: {output}"
    );
    Ok(())
}

/// Sends one request with a body of `len` bytes, to a server that discards it.
pub fn upload(network: &Network, first_port: u16, len: u64) -> Result<()> {
    let to = (SERVER, first_port + 2);
    let listener = network.server.run(|| TcpListener::bind(to))?;
    let mut client = connect(&network.client, CLIENT.into(), to.into(), WAIT_LIMIT)?;
    client.set_write_timeout(Some(WAIT_LIMIT))?;
    let mut server = accept_one(listener)?;
    let head = format!("PUT /api/v1/file HTTP/1.1\r\nContent-Length: {len}\r\n\r\n");
    let total = head.len() as u64 + len;
    thread::scope(|scope| {
        let mut request = head.as_bytes().chain(io::repeat(0).take(len));
        scope.spawn(move || io::copy(&mut request, &mut client));
        let received = io::copy(&mut server, &mut io::sink())?;
        ensure!(received == total, "the upload broke off");
        Ok(())
    })
}

/// Shows that the box does make its check.
pub fn check_denial(network: &Network) -> Result<()> {
    let to = (network.address, INSPECTED).into();
    let mut client = connect(&network.client, CLIENT.into(), to, WAIT_LIMIT)?;
    client.write_all(b"GET /admin HTTP/1.1\r\nHost: west\r\n\r\n")?;
    ensure!(
        !matches!(client.read(&mut [0]), Ok(1)),
        "a denied request was answered"
    );
    Ok(())
}
