//! Links on both sides of the box that lose, duplicate and reorder.

use std::fmt::Display;

use fastrand::Rng;
use pcap_tests::frames::Who;

use crate::prelude::*;

const STEPS: usize = 500;

/// Two hosts that react to what reaches them.
pub trait Conversation {
    type Message: Clone + Display;

    /// What `who` sends unprompted, if anything.
    fn poll(&mut self, who: Who, random: &mut Rng) -> Option<Self::Message>;

    /// What `who` answers to `message`, if anything.
    fn receive(
        &mut self,
        who: Who,
        message: Self::Message,
        random: &mut Rng,
    ) -> Option<Self::Message>;

    /// One packet, or its fragments.
    fn packets(&mut self, message: &Self::Message) -> Vec<Ip>;

    /// Called when no packet is in flight, so that none can outlive its connection.
    fn pause(&mut self, _random: &mut Rng) {}
}

#[derive(Clone)]
struct Flight<M> {
    sender: Who,
    message: M,
    /// `None` once it has passed the box.
    packet: Option<Ip>,
}

/// Runs `hosts`, asking `passes` about every packet that reaches the box.
pub fn run<C: Conversation>(
    mut hosts: C,
    random: &mut Rng,
    mut passes: impl FnMut(Who, &C::Message, &Ip) -> bool,
) {
    let [loss, duplication, reordering] = [(); 3].map(|()| [0, 3, 15][random.usize(..3)]);
    let mut flights: Vec<Flight<C::Message>> = Vec::new();
    for _ in 0..STEPS {
        if flights.is_empty() {
            hosts.pause(random);
        }
        let (sender, sent) = if random.usize(..=2 * flights.len().min(4)) == 0 {
            let who = if random.bool() { Client } else { Server };
            (who, hosts.poll(who, random))
        } else {
            let is_overtaking = random.u8(..100) < 2 * reordering;
            let flight = flights.remove(if is_overtaking {
                random.usize(..flights.len())
            } else {
                0
            });
            if random.u8(..100) < duplication {
                flights.push(flight.clone());
            }
            if random.u8(..100) < loss {
                continue;
            }
            if let Some(packet) = &flight.packet {
                if passes(flight.sender, &flight.message, packet) {
                    flights.push(Flight {
                        packet: None,
                        ..flight
                    });
                }
                continue;
            }
            let who = if flight.sender == Client {
                Server
            } else {
                Client
            };
            (who, hosts.receive(who, flight.message, random))
        };
        if let Some(message) = sent {
            flights.extend(hosts.packets(&message).into_iter().map(|packet| Flight {
                sender,
                message: message.clone(),
                packet: Some(packet),
            }));
        }
    }
}
