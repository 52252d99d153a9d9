//! Real clients and nginx on inspected ports. Policy grants only what is under `/public`, and the
//! server's own log must never show anything else.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};
use pcap_tests::live::{Border, CLUSTERS, EAST, Host, Nginx, Testbed, WEST, at, rule, transfer};
use picket_lab::{Netns, PacketSocket, WAIT_LIMIT, Wire, connect, needs, wait_for};

use crate::operator::{Operator, json_lines};

/// Grants the paths under `/public` on ports 80 and 81, and one server name on port 443.
pub fn policy() -> String {
    let grant = |ports, requests| rule("allow", "east", "west", ports) + requests;
    CLUSTERS.replace("version = 1", "version = 3")
        + &grant(&["tcp/80-81"], "requests.path = '/public*'\n")
        + &grant(&["tcp/443"], "requests.server_name = 'public.example'\n")
}

/// Serves HTTP/1 on port 80 and HTTP/2 on port 81, and stores what is PUT.
pub fn serve(host: &Host, more: &str) -> Result<Nginx> {
    let http = format!(
        "access_log access.log brief; client_max_body_size 0; keepalive_timeout 1h;
        server {{
            listen 80; listen [::]:80; listen 81 http2;
            location / {{ return 204; }}
            location /public/files {{ root .; dav_methods PUT; create_full_put_path on; }}
            {more}
        }}"
    );
    Nginx::start(host.netns(), &http)
}

/// Checks that the server saw granted requests and no other, and has no connection left.
pub fn check_server(host: &Host, nginx: &Nginx) -> Result<()> {
    wait_for("the server's connections to end", || {
        let open = host
            .netns()
            .exec("ss -Htn state established ( sport = 80 or sport = 81 )");
        open.is_ok_and(|it| it.is_empty())
    })?;
    let log = fs::read_to_string(nginx.path("access.log"))?;
    ensure!(log.contains(" /public") && !log.contains("secret"), "{log}");
    Ok(())
}

/// A client that keeps its connection.
pub struct KeepAlive(TcpStream);

impl KeepAlive {
    /// Opens it, and has one request answered.
    pub fn open(client: &Host) -> Result<Self> {
        let this = Self(connect(client.netns(), EAST, at(WEST, 80), WAIT_LIMIT)?);
        this.get("/public")?;
        Ok(this)
    }

    pub fn get(&self, path: &str) -> std::io::Result<String> {
        self.ask(&format!("GET {path} HTTP/1.1\r\nHost: api\r\n\r\n"))
    }

    /// Returns the head of the response.
    fn ask(&self, request: &str) -> std::io::Result<String> {
        (&self.0).write_all(request.as_bytes())?;
        read_head(&self.0)
    }

    #[track_caller]
    pub fn expect_reset_by(self, path: &str) {
        assert_eq!(
            self.get(path).map_err(|it| it.kind()),
            Err(ErrorKind::ConnectionReset)
        );
    }
}

fn read_head(stream: &TcpStream) -> std::io::Result<String> {
    let (mut head, mut reader) = (String::new(), BufReader::with_capacity(1, stream));
    while reader.read_line(&mut head)? > 2 {}
    Ok(head)
}

/// Runs a client whose last argument is a URL.
fn run(client: &Netns, command: &str, url: &str) -> Result<String> {
    client.exec(&format!("{command} {url}"))
}

const CURL: &str = "curl -q --noproxy * --silent --show-error --fail --insecure --globoff";

/// Checks that curl is told of the denial by a reset. Without one it would wait.
fn is_refused(client: &Netns, options: &str, url: &str) -> Result<()> {
    let error = run(client, &format!("{CURL} {options}"), url).err();
    let error = error.map(|it| it.to_string()).unwrap_or_default();
    ensure!(
        error.contains("reset by peer"),
        "curl {options} {url}: {error}"
    );
    Ok(())
}

/// Uploads `len` bytes that are full of denied requests, in each framing.
fn upload(client: &Netns, nginx: &Nginx, len: usize) -> Result<()> {
    let line = b"GET /secret HTTP/1.1\r\nHost: api\r\n\r\n";
    let (file, content) = (nginx.path("upload"), line.repeat(len / line.len()));
    fs::write(&file, &content)?;
    let file = file.display();
    for (name, command, port) in [
        (
            "length",
            format!("{CURL} -H Expect:100-continue -T {file}"),
            80,
        ),
        (
            "chunks",
            format!("{CURL} -H Transfer-Encoding:chunked -T {file}"),
            80,
        ),
        (
            "frames",
            format!("nghttp -H :method:PUT --padding=9 -d {file}"),
            81,
        ),
    ] {
        run(
            client,
            &command,
            &format!("http://{WEST}:{port}/public/files/{name}"),
        )?;
        let stored = fs::read(nginx.path("public/files").join(name))?;
        ensure!(stored == content, "the upload by {name} differs");
    }
    Ok(())
}

fn make_certificate(path: &Path) -> Result<()> {
    let mut command = Command::new("openssl");
    let arguments = "req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout - -out -";
    command.args(arguments.split(' '));
    Ok(fs::write(
        path,
        picket_lab::Process::spawn(&mut command)?.finish()?,
    )?)
}

/// nginx passes the upgrade to a server that agrees, and then echoes.
fn a_websocket_works(border: &Border) -> Result<()> {
    let listener = (border.west.netns()).run(|| TcpListener::bind("127.0.0.1:9000"))?;
    let echo = thread::spawn(move || {
        let stream = picket_lab::accept_one(listener)?;
        read_head(&stream)?;
        (&stream).write_all(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n")?;
        anyhow::Ok(std::io::copy(&mut (&stream).take(200_000), &mut &stream)?)
    });
    let client = KeepAlive::open(&border.east)?;
    let answer =
        client.ask("GET /public/chat HTTP/1.1\r\nHost: api\r\nUpgrade: websocket\r\n\r\n")?;
    assert!(answer.starts_with("HTTP/1.1 101"), "{answer}");
    transfer(&client.0, 200_000)?;
    echo.join().expect("the echo does not panic").map(drop)
}

#[test]
fn granted_requests_work_and_denied_ones_never_reach_the_server() -> Result<()> {
    needs!(root, "nginx", "curl", "nghttp", "openssl", "ss");
    let testbed = Testbed::new(&policy())?;
    testbed.add_config("[flows]\nmax = 4000")?;
    // Such frames take several buffers.
    testbed.wire.set_mtu(9000)?;
    let mut border = testbed.start()?;
    let (east, pem) = (&border.east.netns().clone(), border.path("server.pem"));
    make_certificate(&pem)?;
    let more = format!(
        "listen 443 ssl; ssl_certificate {0}; ssl_certificate_key {0}; ssl_protocols TLSv1.3;
        location /public/chat {{
            proxy_pass http://127.0.0.1:9000; proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
        }}",
        pem.display()
    );
    let nginx = serve(&border.west, &more)?;
    let monitor = border.listen("monitor --json")?;

    let cookie = format!("-H Cookie:{}", "c".repeat(7000));
    for (options, host) in [
        ("", "10.2.0.20"),
        ("--http1.0", "[fd00:2::20]"),
        (&cookie, "10.2.0.20"),
        ("--http2", "10.2.0.20"),
        ("--http2-prior-knowledge", "10.2.0.20:81"),
    ] {
        run(
            east,
            &format!("{CURL} {options}"),
            &format!("http://{host}/public"),
        )?;
        is_refused(east, options, &format!("http://{host}/secret?token=1"))?;
    }
    is_refused(east, "--path-as-is", "http://10.2.0.20/public/../secret")?;
    is_refused(east, "", "https://10.2.0.20:80/public")?;
    let by_name = "--connect-to ::10.2.0.20:";
    run(
        east,
        &format!("{CURL} {by_name}"),
        "https://public.example/",
    )?;
    is_refused(east, by_name, "https://secret.example/")?;
    let many = run(
        east,
        "nghttp --multiply=50 --stat",
        "http://10.2.0.20:81/public",
    )?;
    assert_eq!(many.matches(" 204 ").count(), 50, "{many}");
    upload(east, &nginx, 4_000_000)?;
    a_websocket_works(&border)?;

    wait_for("the events", || monitor.stdout().contains("secret.example"))?;
    let events = json_lines(&monitor.stdout());
    let denied: Vec<_> = (events.iter())
        .filter(|it| it["request"]["path"] == "/secret")
        .collect();
    assert_eq!(denied.len(), 5, "{events:?}");
    assert_eq!(denied[0]["request"]["method"], "GET");
    assert!(denied[0]["reason"] == "request_denied" && denied[0]["rule"].is_object());
    assert!(!monitor.stdout().contains("token"));
    assert_eq!(
        border.count("picket_requests_total", &[("verdict", "deny")])?,
        8
    );
    assert_eq!(border.drops("encrypted_http")?, 1);

    let client = KeepAlive::open(&border.east)?;
    border.reload(&policy().replace("'/public*'", "['/public', '/new']"))?;
    client.get("/new")?;
    client.expect_reset_by("/public/secret");

    let clients = [
        KeepAlive::open(&border.east)?,
        KeepAlive::open(&border.east)?,
    ];
    border.daemon.process.terminate()?;
    border.start_again()?;
    for (client, path) in clients.into_iter().zip(["/public", "/secret"]) {
        client.expect_reset_by(path);
    }
    KeepAlive::open(&border.east)?.expect_reset_by("/secret");
    check_server(&border.west, &nginx)
}

/// Passes frames for `destination` on, but loses some, repeats some and delays some.
fn relay(from: &PacketSocket, to: &PacketSocket, destination: [u8; 6], is_over: &AtomicBool) {
    let (mut random, mut delayed) = (fastrand::Rng::with_seed(1), None);
    while !is_over.load(Relaxed) {
        let frame = from
            .receive(Duration::from_millis(5))
            .expect("the link is up");
        let frames = match (frame.filter(|it| it[..6] == destination), random.u8(..50)) {
            (_, 0) => [None, None],
            (frame, 1) => [frame.clone(), frame],
            (frame, 2) => [std::mem::replace(&mut delayed, frame), None],
            (frame, _) => [frame, delayed.take()],
        };
        (frames.iter().flatten()).for_each(|frame| to.send(frame).expect("the link is up"));
    }
}

#[test]
fn loss_and_reordering_change_nothing() -> Result<()> {
    needs!(root, "nginx", "curl", "nghttp", "nft", "ss");
    let testbed = Testbed::new(&policy())?;
    testbed.add_config("[flows]\nmax = 4000")?;
    let border = testbed.start()?;
    let nginx = serve(&border.west, "")?;
    // The client is behind east, which relays its frames. West loses some after the box, too.
    let (client, near) = Wire::plug_host(border.east.netns(), "eth1", 1)?;
    Host::new(&client)?.add_address("10.1.0.77".parse()?)?;
    let server = &border.wire.west;
    for (host, address, peer) in [
        (&client, "10.2.0.20", server),
        (server, "10.1.0.77", &client),
    ] {
        let mac = peer.mac()?.map(|byte| format!("{byte:02x}")).join(":");
        (host.netns()).exec(&format!("ip neighbour add {address} lladdr {mac} dev eth0"))?;
    }
    server.netns().exec(
        "nft add table ip loss { chain in { type filter hook input priority 0 ; \
         meta length > 100 numgen inc mod 50 == 9 drop ; } ; }",
    )?;
    let sockets = [
        PacketSocket::on(&near)?,
        PacketSocket::on(&border.wire.east)?,
    ];
    let (macs, is_over) = ([server.mac()?, client.mac()?], AtomicBool::new(false));

    thread::scope(|scope| {
        scope.spawn(|| relay(&sockets[0], &sockets[1], macs[0], &is_over));
        scope.spawn(|| relay(&sockets[1], &sockets[0], macs[1], &is_over));
        let outcome = upload(client.netns(), &nginx, 400_000).and_then(|()| {
            for (options, port) in [("", 80), ("--http2-prior-knowledge", 81)].repeat(5) {
                is_refused(
                    client.netns(),
                    options,
                    &format!("http://{WEST}:{port}/secret"),
                )?;
            }
            Ok(())
        });
        is_over.store(true, Relaxed);
        outcome
    })?;
    assert!(border.drops("out_of_order")? > 0);
    let log = fs::read_to_string(nginx.path("access.log"))?;
    assert_eq!(log.matches("PUT /public").count(), 3, "{log}");
    assert!(!log.contains("secret"), "{log}");
    Ok(())
}
