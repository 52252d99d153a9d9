//! ICMP and ICMPv6: queries, which make flows, and errors, which belong to the flow they quote.

use picket_model::Protocol;

use super::cursor::{Cursor, be16};
use super::ip::{self, ReadMode};
use super::transport;
use crate::DropReason;
use crate::wire::{Body, End, IpTuple, Key, Scope};

enum Kind {
    Request,
    /// With the request's type.
    Reply(u8),
    Error,
    /// A message that expects no answer, and has no identifier.
    OneWay,
}

/// A redirect is not treated as an error. Errors bypass policy, so a peer could reroute our hosts'
/// traffic.
fn kind(is_v6: bool, message: u8) -> Kind {
    match (is_v6, message) {
        (false, 8 | 13 | 15 | 17 | 42) | (true, 128 | 139 | 160) => Kind::Request,
        (false, 0) => Kind::Reply(8),
        (false, 14 | 16 | 18 | 43) | (true, 129 | 140 | 161) => Kind::Reply(message - 1),
        (false, 3 | 4 | 11 | 12) | (true, 1..=4) => Kind::Error,
        _ => Kind::OneWay,
    }
}

pub fn message(
    mut rest: Cursor<'_>,
    scope: Scope,
    tuple: &IpTuple,
) -> Result<(Key, End, Body), DropReason> {
    if (tuple.protocol == Protocol::ICMPV6) != tuple.is_v6 {
        return Err(DropReason::Malformed);
    }
    let header = rest.take::<8>()?;
    if let Some(query) = query(header, scope, tuple) {
        return Ok(query);
    }
    let (key, receiver) = quoted(rest, scope, tuple)?;
    let body = Body::Error {
        reporter: tuple.source,
        message: header[0],
    };
    Ok((key, receiver.other(), body))
}

/// `None` for an error.
fn query(header: &[u8; 8], scope: Scope, tuple: &IpTuple) -> Option<(Key, End, Body)> {
    let (mut key, sender) = Key::new(scope, tuple, [0, 0]);
    let ([message, code, ..], identifier) = (*header, be16(header, 4));
    let kind = kind(tuple.is_v6, message);
    match kind {
        Kind::Request => key.set_query(message, identifier, sender),
        Kind::Reply(request) => key.set_query(request, identifier, sender.other()),
        Kind::OneWay => key.set_query(message, 0, sender),
        Kind::Error => return None,
    }
    let is_reply = matches!(kind, Kind::Reply(_));
    Some((key, sender, Body::Query { is_reply, code }))
}

/// The key and sender of the packet that an error quotes, which crossed in the opposite direction.
fn quoted(mut rest: Cursor<'_>, scope: Scope, error: &IpTuple) -> Result<(Key, End), DropReason> {
    let tuple = match error.is_v6 {
        true => ip::v6(&mut rest, ReadMode::Quoted)?.tuple,
        false => ip::v4(&mut rest, ReadMode::Quoted)?.tuple,
    };
    // Without this check, quoting any live flow would deliver an error to any host.
    if tuple.source != error.destination {
        return Err(DropReason::NoFlow);
    }
    let scope = Scope {
        from: scope.to,
        to: scope.from,
        ..scope
    };
    if tuple.protocol.is_icmp() {
        let (key, sender, _) = query(rest.peek()?, scope, &tuple).ok_or(DropReason::NoFlow)?;
        return Ok((key, sender));
    }
    let ports = match tuple.protocol.has_ports() {
        true => transport::ports(rest.peek::<4>()?),
        false => [0, 0],
    };
    Ok(Key::new(scope, &tuple, ports))
}
