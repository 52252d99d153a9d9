//! A large cluster whose pods keep moving to new addresses.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use picket_lab::servers::Kube;
use serde_json::json;

const NAMESPACES: u32 = 100;
const WRITERS: usize = 8;

fn namespace(pod: u32) -> String {
    format!("team-{}", pod % NAMESPACES)
}

/// Each pod moves between two addresses of its own.
fn address(pod: u32, moves: u32) -> String {
    let first = Ipv4Addr::new(10, 3, 0, 1).to_bits();
    Ipv4Addr::from_bits(first + pod * 2 + moves % 2).to_string()
}

/// Runs `step` on 0, 1, 2 and so on, several at a time, until it returns false.
fn in_parallel(step: impl Fn(u32) -> Result<bool> + Sync) -> Result<()> {
    let next = AtomicU32::new(0);
    thread::scope(|scope| {
        let write = || {
            while step(next.fetch_add(1, Relaxed))? {}
            Ok(())
        };
        let writers = [(); WRITERS].map(|()| scope.spawn(write));
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().expect("a writer does not panic"))
    })
}

/// Spreads `pods` over namespaces that have a NetworkPolicy each.
pub fn populate(kube: &Kube, pods: u32) -> Result<()> {
    let from_web = json!([{ "from": [{ "podSelector": { "matchLabels": { "app": "web" } } }] }]);
    for name in (0..NAMESPACES).map(namespace) {
        kube.add_namespace(&name)?;
        kube.add_policy(&name, "db", "db", &from_web)?;
    }
    in_parallel(|pod| {
        if pod < pods {
            let app = ["web", "db"][(pod / NAMESPACES % 2) as usize];
            kube.add_pod(
                &namespace(pod),
                &format!("pod-{pod}"),
                app,
                &address(pod, 0),
            )?;
        }
        Ok(pod < pods)
    })
}

/// Moves `rate` pods a second while `work` runs. Returns the rate that was reached.
pub fn during(kube: &Kube, pods: u32, rate: u32, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let (start, done, made) = (Instant::now(), AtomicBool::new(false), AtomicU32::new(0));
    let step = |change: u32| {
        let due = start + Duration::from_secs(change.into()) / rate;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let pod = change % pods;
        kube.set_address(
            &namespace(pod),
            &format!("pod-{pod}"),
            &address(pod, change / pods + 1),
        )?;
        made.fetch_add(1, Relaxed);
        Ok(!done.load(Relaxed))
    };
    thread::scope(|scope| {
        let mover = scope.spawn(|| in_parallel(step));
        let worked = work();
        done.store(true, Relaxed);
        worked.and(mover.join().expect("the mover does not panic"))
    })?;
    Ok(f64::from(made.into_inner()) / start.elapsed().as_secs_f64())
}
