//! Serves `/metrics`, `/healthz` and `/readyz`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use futures_util::future::{self, BoxFuture, FutureExt};
use hyper::StatusCode;
use picket_model::text::Plain;
use prometheus::core::Collector;
use prometheus::{Registry, TextEncoder};

use crate::response::Response;
use crate::server::{Handler, Request};

/// Makes text from a cluster or a file safe as a label's value. The Prometheus encoder escapes
/// quotes and newlines, but no other control character.
pub fn label_value(text: &str) -> String {
    Plain(crate::logging::excerpt(text)).to_string()
}

pub struct Monitoring {
    registry: Registry,
    is_ready: AtomicBool,
    /// The body of `/readyz` while the process is not ready.
    not_ready_message: &'static str,
}

impl Monitoring {
    pub fn new(not_ready_message: &'static str) -> Self {
        Self {
            registry: Registry::new(),
            is_ready: AtomicBool::new(false),
            not_ready_message,
        }
    }

    pub fn register<T: Collector + Clone + 'static>(&self, metric: T) -> Result<T> {
        self.registry.register(Box::new(metric.clone()))?;
        Ok(metric)
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Relaxed);
    }
}

impl Handler for Monitoring {
    fn handle(&self, request: Request) -> BoxFuture<'_, Response> {
        let (status, text) = match request.uri().path() {
            "/metrics" => match TextEncoder::new().encode_to_string(&self.registry.gather()) {
                Ok(page) => (StatusCode::OK, page),
                Err(why) => (StatusCode::INTERNAL_SERVER_ERROR, why.to_string()),
            },
            "/readyz" if !self.is_ready.load(Relaxed) => (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{}\n", self.not_ready_message),
            ),
            "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
            _ => (
                StatusCode::NOT_FOUND,
                "try /metrics, /healthz or /readyz\n".into(),
            ),
        };
        future::ready(Response::from_text(status, text)).boxed()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_in_a_label_are_escaped() {
        assert_eq!(super::label_value("a\u{1b}[2J"), r"a\u{1b}[2J");
    }
}
