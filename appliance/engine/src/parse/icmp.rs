//! ICMP and ICMPv6: queries, which make flows, and errors, which belong to the flow they quote.

use picket_model::Protocol;

use super::cursor::{Cursor, be16};
use super::ip::{self, Reading};
use super::transport;
use crate::DropReason;
use crate::key::{End, Key, Route, Scope};
use crate::packet::Body;

enum Role {
    Request,
    /// With the request's type.
    Reply(u8),
    Error,
    /// A message that expects no answer, and has no identifier.
    Lone,
}

/// A redirect is not an error here: as one, it would let a peer steer our hosts' traffic.
fn role(is_v6: bool, message: u8) -> Role {
    match (is_v6, message) {
        (false, 8 | 13 | 15 | 17) | (true, 128 | 139) => Role::Request,
        (false, 0) => Role::Reply(8),
        (false, 14 | 16 | 18) | (true, 129 | 140) => Role::Reply(message - 1),
        (false, 3 | 4 | 11 | 12) | (true, 1..=4) => Role::Error,
        _ => Role::Lone,
    }
}

pub fn message(
    mut rest: Cursor<'_>,
    scope: Scope,
    route: &Route,
) -> Result<(Key, End, Body), DropReason> {
    if (route.protocol == Protocol::ICMPV6) != route.is_v6 {
        return Err(DropReason::Malformed);
    }
    let header = rest.take::<8>()?;
    if let Some(query) = query(header, scope, route) {
        return Ok(query);
    }
    let (key, receiver) = quoted(rest, scope, route)?;
    let body = Body::Error {
        reporter: route.source,
        message: header[0],
    };
    Ok((key, receiver.other(), body))
}

/// `None` for an error.
fn query(header: &[u8; 8], scope: Scope, route: &Route) -> Option<(Key, End, Body)> {
    let (mut key, sender) = Key::new(scope, route, [0, 0]);
    let ([message, code, ..], identifier) = (*header, be16(header, 4));
    let role = role(route.is_v6, message);
    match role {
        Role::Request => key.set_query(message, identifier, sender),
        Role::Reply(request) => key.set_query(request, identifier, sender.other()),
        Role::Lone => key.set_query(message, 0, sender),
        Role::Error => return None,
    }
    let is_reply = matches!(role, Role::Reply(_));
    Some((key, sender, Body::Query { is_reply, code }))
}

/// The key and sender of the packet that an error quotes. It crossed the other way.
fn quoted(mut rest: Cursor<'_>, scope: Scope, error: &Route) -> Result<(Key, End), DropReason> {
    let route = match error.is_v6 {
        true => ip::v6(&mut rest, Reading::Quoted)?.route,
        false => ip::v4(&mut rest, Reading::Quoted)?.route,
    };
    // Otherwise a quote of any live flow would carry an error to any host.
    if route.source != error.destination {
        return Err(DropReason::NoFlow);
    }
    let scope = Scope {
        from: scope.to,
        to: scope.from,
        ..scope
    };
    if route.protocol.is_icmp() {
        let (key, sender, _) = query(rest.peek()?, scope, &route).ok_or(DropReason::NoFlow)?;
        return Ok((key, sender));
    }
    let ports = match route.protocol.has_ports() {
        true => transport::ports(rest.peek::<4>()?),
        false => [0, 0],
    };
    Ok(Key::new(scope, &route, ports))
}
