//! `host_services` in `picket.toml`: the box's own services that a routed port may reach.

use picket_model::Ports;
use picket_model::lenient::parsed_list;
use picket_xdp::{HostService, MAX_HOST_SERVICES};
use serde::Deserializer;
use serde::de::Error;

/// Reads a list in the syntax of a rule's `ports`.
pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<HostService>, D::Error> {
    let entries: Vec<Ports> = parsed_list(from)?;
    if entries.len() > MAX_HOST_SERVICES {
        return Err(Error::custom(format!(
            "give at most {MAX_HOST_SERVICES} entries; a range such as tcp/8000-8099 is one"
        )));
    }
    let services = entries.into_iter().map(service);
    services.collect::<Result<_, _>>().map_err(Error::custom)
}

fn service(entry: Ports) -> Result<HostService, String> {
    match entry {
        Ports::Any => Ok(HostService::Any),
        Ports::Range { protocol, .. } if entry == Ports::all(protocol) => {
            Ok(HostService::Protocol(protocol.0))
        }
        Ports::Range {
            protocol,
            first,
            last,
        } if protocol.is_icmp() => Ok(HostService::Types(protocol.0, first as u8..=last as u8)),
        Ports::Range {
            protocol,
            first,
            last,
        } => Ok(HostService::Ports(protocol.0, first..=last)),
        Ports::Named { .. } => Err(format!(
            "`{entry}`: only pods have named ports; give a number, as in tcp/22"
        )),
    }
}
