//! AF_XDP with no filter: what picket would reach if judging a packet cost nothing.

use std::env;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use picket_lab::{Process, wait_for};
use picket_xdp::{
    BindOptions, Doorbell, Interface, Linger, Pool, Port, Sleeper, Socket, Umem, UmemSize, bind,
};

use super::rig::Rig;
use super::sched;

const READY: &str = "forwarding";
const BUFFERS: usize = 16_384;
const BATCH: u32 = 256;

#[derive(clap::Args)]
pub struct Arguments {
    east: String,
    west: String,
    core: usize,
}

/// Starts [`run`] as a process, so that it is scheduled and charged like the other contenders.
pub fn start(rig: &Rig) -> Result<Process> {
    let mut command = Command::new(env::current_exe()?);
    command
        .arg("forward")
        .args(rig.ports().map(|port| port.name()))
        .arg(rig.core.to_string());
    let mut process = rig.wire.border.spawn(&mut command)?;
    wait_for("the forwarder", || {
        process.status().is_some() || process.stdout().contains(READY)
    })?;
    ensure!(process.status().is_none(), "{}", process.stderr());
    Ok(process)
}

/// Forwards between the first queues of two interfaces until it is killed.
pub fn run(arguments: &Arguments) -> Result<()> {
    sched::pin(sched::THIS_THREAD, arguments.core)?;
    let interfaces = [
        Interface::find(&arguments.east)?,
        Interface::find(&arguments.west)?,
    ];
    let umem = Umem::new(UmemSize::new(BUFFERS, &interfaces, false)?)?;
    let mut ports = [
        Port::claim(interfaces[0].clone())?,
        Port::claim(interfaces[1].clone())?,
    ];
    for port in &mut ports {
        port.attach()?;
    }
    let mut bound = bind(&umem, &interfaces, BindOptions::default())?;
    let [mut east, mut west] = [0, 1].map(|port| bound.sockets[port].remove(0));
    let mut pool = Pool::new(&umem);
    for (port, socket) in ports.iter().zip([&mut east, &mut west]) {
        socket.refill(&mut pool);
        port.deliver_to(socket)?;
    }
    println!("{READY}");

    let doorbell = Doorbell::new()?;
    let mut sleeper = Sleeper::new(&doorbell, [east.as_fd(), west.as_fd()]);
    // It waits for frames as picket does.
    let mut linger = Linger::new(Instant::now());
    loop {
        let now = Instant::now();
        if forward(&mut east, &mut west, &mut pool) + forward(&mut west, &mut east, &mut pool) > 0 {
            linger.note_traffic(now);
            linger.note_work();
        } else if !linger.keeps_polling(now) {
            sleeper.sleep(Duration::from_secs(1));
        }
    }
}

fn forward<'u>(from: &mut Socket<'u>, to: &mut Socket<'u>, pool: &mut Pool<'u>) -> u32 {
    let count = from.receive(BATCH, |frame| {
        if let Err(frame) = to.send(frame) {
            pool.release(frame);
        }
    });
    to.flush(pool);
    from.refill(pool);
    count
}
