//! Fetches a process's metrics and health probes over HTTP.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};

use crate::{Netns, WAIT_LIMIT};

pub struct MetricsClient {
    netns: Netns,
    address: &'static str,
}

impl MetricsClient {
    pub fn new(netns: &Netns, address: &'static str) -> Self {
        let netns = netns.clone();
        Self { netns, address }
    }

    /// The body of a page that answers 200.
    pub fn get(&self, path: &str) -> Result<String> {
        let response = self.netns.run(|| {
            let mut stream = TcpStream::connect(self.address)?;
            stream.set_read_timeout(Some(WAIT_LIMIT))?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
            let mut response = String::new();
            stream.read_to_string(&mut response)?;
            io::Result::Ok(response)
        })?;
        let (head, body) = response
            .split_once("\r\n\r\n")
            .context("the answer is not HTTP")?;
        ensure!(
            head.split(' ').nth(1) == Some("200"),
            "{path} answered: {head}"
        );
        Ok(body.to_owned())
    }

    /// The sum of the samples of the metric `name` that have all of `labels`. It is an error if
    /// there are none, so that a misspelt name cannot read as zero.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        sum_samples(&self.get("/metrics")?, name, labels)
    }
}

pub fn sum_samples(page: &str, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
    let wanted: Vec<_> = labels
        .iter()
        .map(|(key, value)| format!("{key}={value:?}"))
        .collect();
    let value = |line: &str| {
        let (series, value) = line.rsplit_once(' ')?;
        let parts: Vec<_> = series.split(['{', ',', '}']).collect();
        let matches = parts[0] == name && wanted.iter().all(|label| parts.contains(&&**label));
        value.parse::<f64>().ok().filter(|_| matches)
    };
    let sum = page.lines().filter_map(value).reduce(|a, b| a + b);
    sum.with_context(|| format!("picket exports no {name} with the labels {wanted:?}"))
}
