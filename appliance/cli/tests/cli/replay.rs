//! `picket replay`, on captures as people save them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::UdpSocket;
use std::process::{Command, Stdio};

use pcap_tests::frames::{Connection, Encap, Ip, Who, arp};
use pcap_tests::rig::world::POLICY;
use picket_lab::{Netns, needs, wait_for};

use crate::support::{Folder, Run};

const ETHERNET: u32 = 1;
const NFLOG: u32 = 239;
const MICROSECONDS: u32 = 0xa1b2_c3d4;
const NANOSECONDS: u32 = 0xa1b2_3c4d;

/// What [`traffic`] gets.
const REASONS: &str = "new tracked tracked tracked new policy new tracked policy fragment_timeout";

/// A pcap file with a packet every quarter of a second.
fn pcap_as(magic: u32, link: u32, order: fn(u32) -> [u8; 4], packets: &[Vec<u8>]) -> Vec<u8> {
    let version = if order(1)[0] == 1 {
        0x0004_0002
    } else {
        0x0002_0004
    };
    let quarter = if magic == NANOSECONDS {
        250_000_000
    } else {
        250_000
    };
    let mut file = [magic, version, 0, 0, 65_535, link].map(order).concat();
    for (packet, tick) in packets.iter().zip(0..) {
        let len = packet.len() as u32;
        file.extend(
            [1_700_000_000 + tick / 4, tick % 4 * quarter, len, len]
                .map(order)
                .concat(),
        );
        file.extend(packet);
    }
    file
}

fn pcap(packets: &[Ip]) -> Vec<u8> {
    let frames: Vec<_> = packets.iter().map(Ip::frame).collect();
    pcap_as(MICROSECONDS, ETHERNET, u32::to_le_bytes, &frames)
}

fn udp(from: &str, to: &str) -> Ip {
    Ip::udp(from.parse().unwrap(), to.parse().unwrap(), 200)
}

/// Scaled TCP over IPv6, fragments with a denial between them, a reply, a denial and an orphan.
fn traffic() -> Vec<Ip> {
    let [client, server] = ["[fd00:1::5]:4000", "[fd00:2::20]:443"].map(|end| end.parse().unwrap());
    let mut c = Connection::new(client, server);
    c.scales = [Some(7); 2];
    let mut packets: Vec<_> = c.handshake().map(Ip::from).into();
    let request = udp("10.1.0.5:4000", "10.2.0.20:443");
    packets.extend([
        c.data(Who::Server, 1000).seq_moved(4_000_000).into(),
        request.fragment(1, 104..208),
        udp("10.1.0.6:4000", "10.2.0.20:443"),
        request.fragment(1, 0..104),
        udp("10.2.0.20:443", "10.1.0.5:4000"),
        udp("10.2.0.20:443", "10.1.0.5:4001"),
        request.fragment(2, 104..208),
    ]);
    packets
}

fn folder_with(capture: &[u8]) -> Folder {
    let folder = Folder::with(&[("policy.toml", POLICY)]);
    fs::write(folder.path().join("capture"), capture).unwrap();
    folder
}

fn replay(folder: &Folder, rest: &str) -> Run {
    folder.run(&format!("replay --policy policy.toml {rest}"))
}

/// Each packet's reason, after checking that they come in capture order.
fn reasons(run: &Run) -> String {
    let reason = |(line, number): (serde_json::Value, u64)| {
        assert_eq!(line["packet"], number);
        line["reason"].as_str().unwrap().to_owned()
    };
    let reasons: Vec<_> = run.json_lines().into_iter().zip(1..).map(reason).collect();
    reasons.join(" ")
}

#[track_caller]
fn judged(folder: &Folder, rest: &str) -> String {
    reasons(&replay(folder, &format!("--json {rest}")).exits(0))
}

/// Runs another program in `folder`, and gives what it prints.
#[track_caller]
fn tool(folder: &Folder, line: &str) -> Vec<u8> {
    let words: Vec<_> = line.split(' ').collect();
    let mut command = Command::new(words[0]);
    let output = command
        .args(&words[1..])
        .current_dir(folder.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

#[test]
fn verdicts_come_in_capture_order_with_any_number_of_workers() {
    let folder = folder_with(&pcap(&traffic()));
    assert_eq!(judged(&folder, "--workers 7 capture"), REASONS);
    let lines = replay(&folder, "--json capture").exits(0).json_lines();
    assert_eq!(
        (&lines[0]["verdict"], &lines[5]["verdict"]),
        (&"forward".into(), &"drop".into())
    );
    assert_eq!(lines[0]["rule"]["origin"], "web to db");
    assert_eq!(lines[0]["destination"]["name"], "west/bank/db");
    (replay(&folder, "capture").exits(0))
        .prints("6 drop    udp 10.1.0.6:4000 (east/shop/batch) > 10.2.0.20:443 (west/bank/db)")
        .prints("10 packets: 7 forwarded, 3 dropped");
}

#[test]
fn byte_order_and_resolution_change_nothing() {
    let frames: Vec<_> = traffic().iter().map(Ip::frame).collect();
    for magic in [MICROSECONDS, NANOSECONDS] {
        for order in [u32::to_le_bytes, u32::to_be_bytes] {
            let folder = folder_with(&pcap_as(magic, ETHERNET, order, &frames));
            assert_eq!(judged(&folder, "capture"), REASONS);
        }
    }
}

#[test]
fn link_type_changes_nothing() {
    let header = |link, kind: [u8; 2]| match link {
        0 => vec![2, 0, 0, 0],
        113 => [&[0; 14][..], &kind].concat(),
        276 => [&kind[..], &[0; 18]].concat(),
        _ => vec![],
    };
    for link in [0, 101, 113, 276] {
        let packet = |ip: &Ip| [header(link, ip.ether_type().0.to_be_bytes()), ip.bytes()].concat();
        let packets: Vec<_> = traffic().iter().map(packet).collect();
        let folder = folder_with(&pcap_as(MICROSECONDS, link, u32::to_le_bytes, &packets));
        assert_eq!(judged(&folder, "capture"), REASONS, "link type {link}");
    }
    let wireless = pcap_as(MICROSECONDS, 105, u32::to_le_bytes, &[vec![0; 40]]);
    replay(&folder_with(&wireless), "capture")
        .exits(2)
        .warns("link type");
}

/// A packet as the kernel logs it, cut to `kept` bytes, on a host with the byte order `order`.
fn nflog(ip: &Ip, kept: usize, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    let (mut record, packet) = (vec![2, 0, 0, 5], ip.bytes());
    let payload = &packet[..kept.min(packet.len())];
    for (kind, value) in [(1, &[0, 0, 3, 0][..]), (10, b"x\0"), (9, payload)] {
        record.extend([order(4 + value.len() as u16), order(kind)].concat());
        record.extend(value);
        record.resize(record.len().next_multiple_of(4), 0);
    }
    record
}

#[test]
fn nflog_is_read_in_both_byte_orders_and_with_cut_payloads() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        for kept in [usize::MAX, 97] {
            let records: Vec<_> = traffic().iter().map(|ip| nflog(ip, kept, order)).collect();
            let folder = folder_with(&pcap_as(MICROSECONDS, NFLOG, u32::to_le_bytes, &records));
            assert_eq!(judged(&folder, "capture"), REASONS);
        }
    }
    let whole = nflog(&traffic()[0], usize::MAX, u16::to_le_bytes);
    let prefixes: Vec<_> = (0..60).map(|len| whole[..len].to_vec()).collect();
    let folder = folder_with(&pcap_as(MICROSECONDS, NFLOG, u32::to_le_bytes, &prefixes));
    (replay(&folder, "capture").exits(0)).prints("60 packets: 0 forwarded");
}

#[test]
fn nflog_captures_from_tcpdump_are_read() -> anyhow::Result<()> {
    needs!(root, "tcpdump", "nft");
    let (host, folder) = (Netns::new()?, folder_with(&[]));
    let loopback = host.link("lo")?;
    loopback.add_address("10.1.0.5/32")?;
    loopback.add_address("10.2.0.20/32")?;
    host.exec("nft add table inet t")?;
    host.exec("nft add chain inet t c { type filter hook output priority 0 ; }")?;
    host.exec("nft add rule inet t c log group 5 snaplen 80")?;
    let mut command = Command::new("tcpdump");
    command.args("-i nflog:5 -c 3 -Z root -w".split(' '));
    let tcpdump = host.spawn(command.arg(folder.path().join("capture")))?;
    wait_for("tcpdump to listen", || {
        tcpdump.stderr().contains("listening")
    })?;
    let client = host.run(|| UdpSocket::bind("10.1.0.5:4000"))?;
    client.send_to(&[0; 201], "10.2.0.20:443")?;
    client.send_to(&[0; 1], "10.2.0.20:22")?;
    tcpdump.finish()?;
    assert_eq!(judged(&folder, "capture"), "new related policy");
    Ok(())
}

#[test]
fn a_long_segment_with_an_ip_length_of_zero_has_the_length_of_its_frame() {
    for (ends, length_at) in [
        (["10.1.0.5:4000", "10.2.0.20:443"], 16),
        (["[fd00:1::5]:4000", "[fd00:2::20]:443"], 18),
    ] {
        let [client, server] = ends.map(|end| end.parse().unwrap());
        // The last one is longer than the field could say.
        for (parts, reason) in [(0, "malformed"), (1, "tracked"), (3, "tracked")] {
            let mut c = Connection::new(client, server);
            c.scales = [Some(7); 2];
            let mut frames: Vec<_> = c.handshake().map(|it| Ip::from(it).frame()).into();
            frames.push(Ip::from(c.data(Who::Server, 1)).frame());
            let mut long = Ip::from(c.data(Who::Client, 1)).frame();
            long[length_at..length_at + 2].fill(0);
            for _ in 0..parts {
                c.data(Who::Client, 40_000);
                long.extend([0; 40_000]);
            }
            frames.push(long);
            let mut expected = format!("new tracked tracked tracked {reason}");
            if parts > 0 {
                // This passes only if all the bytes that it acknowledges were counted.
                frames.push(Ip::from(c.data(Who::Server, 1)).frame());
                expected += " tracked";
            }
            let folder = folder_with(&pcap_as(MICROSECONDS, ETHERNET, u32::to_le_bytes, &frames));
            assert_eq!(judged(&folder, "capture"), expected);
        }
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    tool(&folder_with(bytes), "gzip -c capture")
}

#[test]
fn gzip_changes_nothing() {
    needs!("gzip", "editcap");
    let plain = pcap(&traffic());
    let pcapng = tool(&folder_with(&plain), "editcap -F pcapng capture -");
    let two_members = [gzip(&plain[..100]), gzip(&plain[100..])].concat();
    for compressed in [gzip(&plain), gzip(&pcapng), two_members] {
        let folder = folder_with(&compressed);
        assert_eq!(judged(&folder, "capture"), REASONS);

        let cut = &compressed[..compressed.len() - 30];
        let run = folder.feed("replay --policy policy.toml -", cut);
        run.exits(0).prints("1 forward").warns("cut off");

        let mut wrong_checksum = compressed.clone();
        wrong_checksum[compressed.len() - 6] ^= 1;
        let run = folder.feed("replay --policy policy.toml -", wrong_checksum);
        run.exits(2).warns("damaged");
    }
}

#[test]
fn gzip_that_expands_past_the_memory_cap_is_streamed_or_refused() {
    needs!("gzip", "editcap");
    const SUMMARY: &str = "replay --policy policy.toml --summary -";
    // Dropped packets of 250 kB wait behind a held fragment, while the clock stands still.
    let fragment = udp("10.1.0.5:4000", "10.2.0.20:443").fragment(1, 104..208);
    let large = pcap_as(
        MICROSECONDS,
        ETHERNET,
        u32::to_le_bytes,
        &[vec![0xee; 250_000]],
    );
    let capture = [gzip(&pcap(&[fragment])), gzip(&large[24..]).repeat(4_400)];
    let folder = folder_with(&pcap(&[]));
    let run = folder.feed_capped(SUMMARY, capture.concat());
    run.exits(0).prints("4401 packets: 0 forwarded");

    let interface = [1, 20, ETHERNET, 0, 20].map(u32::to_ne_bytes).concat();
    let header = tool(&folder, "editcap -F pcapng capture -");
    let capture = [gzip(&header), gzip(&interface.repeat(50_000)).repeat(2_000)];
    let run = folder.feed_capped(SUMMARY, capture.concat());
    run.exits(2)
        .warns("interface descriptions exceed the limit");
}

#[test]
fn files_that_editcap_writes_get_the_same_verdicts() {
    needs!("editcap");
    let folder = folder_with(&pcap(&traffic()));
    for options in [
        "-F pcapng -a 2:remark --capture-comment remark",
        "-F nsecpcap",
        "-F pcap -s 68",
        "-F pcapng -s 96",
        "-F pcap -L -C 14 -T rawip",
    ] {
        tool(&folder, &format!("editcap {options} capture edited.txt"));
        assert_eq!(judged(&folder, "edited.txt"), REASONS, "{options}");
    }
    tool(&folder, "editcap -s 30 capture short");
    assert_eq!(judged(&folder, "short"), ["truncated"; 10].join(" "));
}

#[test]
fn flows_expire_on_the_captures_clock() {
    needs!("editcap", "mergecap");
    let folder = folder_with(&pcap(&traffic()));
    for (delay, last) in [(20, "tracked"), (40, "policy")] {
        tool(&folder, "editcap -F nsecpcap -r capture request 5-7");
        tool(&folder, &format!("editcap -t {delay} -r capture reply 8"));
        tool(&folder, "mergecap -w both request reply");
        assert_eq!(judged(&folder, "both"), format!("new policy new {last}"));
    }
}

#[test]
fn cooked_captures_from_tcpdump_are_read() -> anyhow::Result<()> {
    needs!(root, "tcpdump");
    let host = Netns::new()?;
    let loopback = host.link("lo")?;
    loopback.add_address("10.1.0.5/32")?;
    loopback.add_address("10.2.0.20/32")?;
    let client = host.run(|| UdpSocket::bind("10.1.0.5:4000"))?;
    for link in ["LINUX_SLL", "LINUX_SLL2"] {
        let folder = folder_with(&[]);
        let mut command = Command::new("tcpdump");
        command.args([
            "-i",
            "any",
            "-y",
            link,
            "-c",
            "3",
            "-Z",
            "root",
            "--immediate-mode",
            "-w",
        ]);
        let tcpdump = host.spawn(command.arg(folder.path().join("capture")))?;
        wait_for("tcpdump to listen", || {
            tcpdump.stderr().contains("listening")
        })?;
        client.send_to(b"nobody listens", "10.2.0.20:443")?;
        client.send_to(b"nor may they", "10.2.0.20:22")?;
        tcpdump.finish()?;
        assert_eq!(judged(&folder, "capture"), "new related policy");
    }
    Ok(())
}

#[test]
fn standard_input_is_judged_as_it_arrives() {
    let folder = folder_with(&[]);
    let mut command = folder.command("replay --policy policy.toml -");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(&pcap(&traffic()[..1])).unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("1 forward"));
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn capture_that_is_cut_off_gives_the_verdicts_so_far() {
    needs!("editcap");
    let folder = folder_with(&pcap(&traffic()[..4]));
    for format in ["pcap", "pcapng"] {
        let whole = tool(&folder, &format!("editcap -F {format} capture -"));
        for missing in [1, 500, 1085] {
            let cut = &whole[..whole.len() - missing];
            let run = folder.feed("replay --policy policy.toml --json -", cut);
            let run = run.exits(0).warns("cut off after packet 3");
            assert_eq!(reasons(&run), "new tracked tracked");
        }
    }
}

#[test]
fn damaged_capture_gives_the_verdicts_so_far_and_an_error() {
    let mut capture = pcap(&traffic());
    let second = pcap(&traffic()[..1]).len();
    capture[second..second + 16].fill(0xee);
    let run = replay(&folder_with(&capture), "--json capture");
    assert_eq!(
        reasons(&run.exits(2).warns("damaged after packet 1")),
        "new"
    );
}

#[test]
fn other_files_are_refused_but_an_empty_capture_is_read() {
    for bytes in [
        &b""[..],
        b"\x28\xb5\x2f\xfd and more than a header's worth",
        POLICY.as_bytes(),
    ] {
        replay(&folder_with(bytes), "capture")
            .exits(2)
            .warns("not a pcap");
    }
    let folder = folder_with(&pcap(&[]));
    replay(&folder, "capture").exits(0).prints("0 packets");
    replay(&folder, "missing").exits(2).warns("missing");
}

#[test]
fn interfaces_tell_overlapping_clusters_apart() {
    needs!("mergecap");
    let folder = folder_with(&pcap(&[udp("10.1.0.5:4000", "10.2.0.20:443")]));
    let twin = "[[cluster]]\nname = 'north'
        [[endpoint]]\ncluster = 'north'\nnamespace = 'x'\nname = 'twin'\naddresses = '10.1.0.5'";
    fs::write(
        folder.path().join("policy.toml"),
        format!("{POLICY}\n{twin}"),
    )
    .unwrap();
    tool(
        &folder,
        "mergecap -a -I none -w three capture capture capture",
    );

    replay(&folder, "three")
        .exits(0)
        .prints("ambiguous_address")
        .prints("--interface");
    let mapped = "--interface 0=east --interface 1=north";
    assert_eq!(
        judged(&folder, &format!("{mapped} three")),
        "new policy spoofed"
    );
    (replay(&folder, "--interface 0=east,north --interface 1=west three").exits(2))
        .warns("add --interface 2=CLUSTER");
    replay(&folder, "--interface 0=south three")
        .exits(2)
        .warns("south");
}

#[test]
fn dropped_packets_are_written_for_other_tools() {
    needs!("tcpdump");
    let folder = folder_with(&pcap(&traffic()));
    replay(&folder, "--dropped dropped capture").exits(0);
    let listing = String::from_utf8(tool(&folder, "tcpdump -n -tt -r dropped")).unwrap();
    assert_eq!(listing.lines().count(), 3, "{listing}");
    assert!(
        listing.starts_with("1700000001.250000 IP 10.1.0.6.4000 >"),
        "{listing}"
    );
    assert_eq!(judged(&folder, "dropped"), "policy policy fragment_timeout");

    replay(&folder, "--dropped ./capture capture")
        .exits(2)
        .warns("would be lost");
    let folder = folder_with(&pcap(&traffic()[..3]));
    replay(&folder, "--dropped dropped capture").exits(0);
    assert!(tool(&folder, "tcpdump -n -r dropped").is_empty());
}

#[test]
fn summary_classifies_the_traffic() {
    let nodes = ["10.1.1.1", "10.2.1.1"].map(|node| node.parse().unwrap());
    let pods = udp("10.1.0.5:4000", "10.2.0.20:443");
    let frames = [
        pods.frame(),
        Encap::Vxlan.frame(&pods, nodes),
        udp("10.1.0.99:1", "10.2.0.20:443").frame(),
        udp("10.1.1.1:1", "10.2.0.20:443").frame(),
        Ip::new(nodes[0], nodes[1], 50, vec![1; 64]).frame(),
        arp([10, 1, 1, 1].into(), [10, 2, 1, 1].into()),
        udp("10.99.0.1:1", "10.99.0.2:1").frame(),
    ];
    let folder = folder_with(&pcap_as(MICROSECONDS, ETHERNET, u32::to_le_bytes, &frames));
    let summary = replay(&folder, "--summary --json capture").exits(0).json();
    let shares = [
        "pods",
        "unknown_pods",
        "nodes",
        "opaque",
        "control",
        "other",
    ];
    let packets = shares.map(|share| summary["traffic"][share]["packets"].as_u64().unwrap());
    assert_eq!(packets, [2, 1, 1, 1, 1, 1]);
    assert_eq!(summary["drops"]["unknown_pod"], 1);
    replay(&folder, "--summary capture")
        .exits(0)
        .prints("28.6%");
}

#[test]
fn settings_and_policy_may_come_from_the_daemons_file() {
    let folder = folder_with(&pcap(&traffic()[2..3]));
    let config = "policy = 'policy.toml'
        port = [{ interface = 'eth1', cluster = 'east' }, { interface = 'eth2', cluster = 'west' }]
        enforcement = { mode = 'audit' }
        tcp = { pickup = false }";
    fs::write(folder.path().join("picket.toml"), config).unwrap();
    assert_eq!(judged(&folder, "capture"), "new");
    let run = folder
        .run("replay --config picket.toml --json capture")
        .exits(0);
    assert_eq!(reasons(&run), "no_flow");
    assert_eq!(run.json()["verdict"], "drop");
    folder.run("replay capture").exits(2).warns("--policy");
}
