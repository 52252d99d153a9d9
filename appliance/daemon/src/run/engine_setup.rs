//! Chooses the engine's secret, and how flows are spread over the workers.

use picket_engine::{Setup, Steering};
use picket_netdev::Ethtool;

use crate::dataplane::QueueLayout;
use crate::{Config, Error};

pub fn engine_setup(
    config: &Config,
    workers: usize,
    layout: &QueueLayout,
    first_port: &str,
) -> Result<Setup, Error> {
    let random = || getrandom::u64().map_err(Error::system("get random numbers"));
    let mut secret = [0; 8];
    for word in &mut secret {
        *word = random()?;
    }
    let like_the_nic = Ethtool::open()
        .and_then(|ethtool| ethtool.rss(first_port))
        .ok()
        .and_then(|rss| {
            let owners = rss.table.iter().map(|&queue| layout.worker_of(0, queue));
            Steering::rss(&rss.key, &owners.collect::<Vec<_>>(), workers)
        });
    Ok(Setup {
        settings: config.settings(),
        workers,
        sides: config.first_ports().count(),
        steering: match like_the_nic {
            Some(steering) => steering,
            None => Steering::even(workers, random()?),
        },
        secret,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The engine reserves room for each side, and nothing could use that of a side with no port.
    #[test]
    fn ports_that_share_a_side_are_one_side_to_the_engine() {
        let port =
            |(at, cluster)| format!("[[port]]\ninterface = 'eth{at}'\ncluster = '{cluster}'\n");
        let ports = String::from_iter((1..).zip(["east", "west", "east", "west"]).map(port));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            format!("policy = 'policy'\nmode = 'routed'\n{ports}"),
        )
        .unwrap();
        let config = Config::load(file.path()).unwrap();
        let setup = engine_setup(&config, 1, &QueueLayout::new(1, []), "no such port");
        assert_eq!(setup.unwrap().sides, 2);
    }
}
