//! picket's traffic control filters. An interface has at most one at each hook, and it outlives the
//! process.

use std::io;
use std::os::fd::AsRawFd;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpf, TcFilterBpfOption, TcHandle, TcHeader, TcMessage,
    TcOption,
};
use picket_netdev::Netlink;

use crate::assembler::Register::{R0, R1, R2};
use crate::assembler::{Assembler, Condition, Width};
use crate::error::Context;
use crate::{Error, bpf};

const NEEDS: &str = "CAP_NET_ADMIN and CAP_BPF";

/// Distinguishes picket's filter from others of the same priority.
const HANDLE: u32 = 0x9732;
const PRIORITY: u32 = 1;

#[derive(Clone, Copy)]
pub enum Filter {
    /// At egress: drops what came in by any interface.
    DropForwarded,
    /// At ingress: drops every frame.
    DropAll,
    /// At ingress: sends every frame out of the interface with this number.
    RedirectTo(u32),
}

#[derive(Clone, Copy)]
pub enum Hook {
    Ingress,
    Egress,
}

impl Filter {
    /// Atomically replaces any filter that picket has at the same hook.
    pub fn install(self, netlink: &mut Netlink, index: u32, name: &str) -> Result<(), Error> {
        self.request(netlink, index).doing_with(
            NEEDS,
            format!("add a clsact filter to {name}, which needs the modules sch_ingress and cls_bpf, and no ingress qdisc"),
        )
    }

    fn request(self, netlink: &mut Netlink, index: u32) -> io::Result<()> {
        let (hook, code) = self.assemble();
        let program = bpf::load_classifier(code.finish())?;
        let options = [
            TcFilterBpfOption::ProgFd(program.as_raw_fd().cast_unsigned()),
            TcFilterBpfOption::ProgName("picket".into()),
            TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
        ];
        let mut filter = hook.filter(index);
        let options = TcAttribute::Options(options.map(TcOption::Bpf).into());
        filter.attributes.push(options);
        // This accepts a clsact qdisc that is there already, and refuses an ingress one.
        netlink.request(Message::NewQueueDiscipline(qdisc(index)), NLM_F_CREATE)?;
        netlink.request(Message::NewTrafficFilter(filter), NLM_F_CREATE)?;
        Ok(())
    }

    fn assemble(self) -> (Hook, Assembler<()>) {
        const INGRESS_IFINDEX: i16 = 36;
        const NEXT_FILTER: i32 = -1;
        const DROP: i32 = 2;
        const REDIRECT: i32 = 23;

        let mut code = Assembler::new();
        let hook = match self {
            Self::DropForwarded => {
                code.set(R0, NEXT_FILTER)
                    .load(Width::Word, R2, R1, INGRESS_IFINDEX)
                    .jump_if(R2, Condition::Equal, 0, ())
                    .set(R0, DROP)
                    .label(());
                Hook::Egress
            }
            Self::DropAll => {
                code.set(R0, DROP);
                Hook::Ingress
            }
            Self::RedirectTo(index) => {
                code.set(R1, index.cast_signed()).set(R2, 0).call(REDIRECT);
                Hook::Ingress
            }
        };
        code.exit();
        (hook, code)
    }
}

impl Hook {
    pub fn has_filter(self, netlink: &mut Netlink, index: u32) -> bool {
        let request = Message::GetTrafficFilter(self.filter(index));
        netlink.count_replies(request, 0).is_ok()
    }

    /// Removes picket's filter if it is there, and then the qdisc unless it has other filters.
    pub fn remove_filter(self, netlink: &mut Netlink, index: u32, name: &str) -> Result<(), Error> {
        if !self.has_filter(netlink, index) {
            return Ok(());
        }
        let mut remove = || -> io::Result<()> {
            netlink.request(Message::DelTrafficFilter(self.filter(index)), 0)?;
            for hook in [Self::Ingress, Self::Egress] {
                let all = TcMessage::from_parts(header(index, hook.handle()), Vec::new());
                if netlink.count_replies(Message::GetTrafficFilter(all), NLM_F_DUMP)? > 0 {
                    return Ok(());
                }
            }
            netlink.request(Message::DelQueueDiscipline(qdisc(index)), 0)?;
            Ok(())
        };
        remove().doing_with(NEEDS, format!("remove the filter from {name}"))
    }

    fn handle(self) -> TcHandle {
        clsact(match self {
            Self::Ingress => TcHandle::MIN_INGRESS,
            Self::Egress => TcHandle::MIN_EGRESS,
        })
    }

    fn filter(self, index: u32) -> TcMessage {
        let header = TcHeader {
            handle: HANDLE.into(),
            info: PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be()),
            ..header(index, self.handle())
        };
        TcMessage::from_parts(header, vec![TcAttribute::Kind(TcFilterBpf::KIND.into())])
    }
}

/// The handle of the clsact qdisc (`minor` is 0), or of its ingress or egress hook.
fn clsact(minor: u16) -> TcHandle {
    TcHandle {
        minor,
        ..TcHandle::CLSACT
    }
}

fn header(index: u32, parent: TcHandle) -> TcHeader {
    TcHeader {
        index: index.cast_signed(),
        parent,
        ..TcHeader::default()
    }
}

fn qdisc(index: u32) -> TcMessage {
    let header = TcHeader {
        handle: clsact(0),
        ..header(index, TcHandle::CLSACT)
    };
    TcMessage::from_parts(header, vec![TcAttribute::Kind("clsact".into())])
}
