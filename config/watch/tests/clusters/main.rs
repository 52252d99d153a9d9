//! The `picket` binary against real API servers and a real NATS server, which `.ci/tools` installs.
//! Unless a test says otherwise, picket has exactly the rights that `deploy/kubernetes` gives it.

#[macro_use]
mod support;

mod agent;
mod api_server;
mod border;
mod certificate;
mod fleet;
mod following;
mod interceptor;
mod isolation;
mod kinds;
mod manifests;
mod outages;
mod plugins;
mod proxy;
mod service;
mod settings;
mod token;
