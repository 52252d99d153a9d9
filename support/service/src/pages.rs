//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use hyper::StatusCode;
use prometheus::core::Collector;
use prometheus::{Registry, TextEncoder};

use crate::response::Response;
use crate::server::{Handler, Request};

pub struct Pages {
    registry: Registry,
    is_ready: AtomicBool,
    /// What `/readyz` says until then.
    excuse: &'static str,
}

impl Pages {
    pub fn new(excuse: &'static str) -> Self {
        Self {
            registry: Registry::new(),
            is_ready: AtomicBool::new(false),
            excuse,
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

impl Handler for Pages {
    async fn answer(&self, request: Request) -> Response {
        let (status, text) = match request.uri().path() {
            "/metrics" => match TextEncoder::new().encode_to_string(&self.registry.gather()) {
                Ok(page) => (StatusCode::OK, page),
                Err(why) => (StatusCode::INTERNAL_SERVER_ERROR, why.to_string()),
            },
            "/readyz" if !self.is_ready.load(Relaxed) => (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{}\n", self.excuse),
            ),
            "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
            _ => (
                StatusCode::NOT_FOUND,
                "try /metrics, /healthz or /readyz\n".into(),
            ),
        };
        Response::of_text(status, text)
    }
}
