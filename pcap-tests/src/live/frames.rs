//! Sends raw Ethernet frames, including those that no ordinary socket would send.

use anyhow::{Context, Result, bail};
use picket_lab::Link;
use pnet::datalink::{self, Channel, DataLinkSender};

pub struct RawSender(Box<dyn DataLinkSender>);

impl RawSender {
    pub fn on(link: &Link) -> Result<Self> {
        link.netns().run(|| {
            let interface = datalink::interfaces()
                .into_iter()
                .find(|found| found.index == link.index());
            match datalink::channel(&interface.context("the link is gone")?, Default::default())? {
                Channel::Ethernet(sender, _) => Ok(Self(sender)),
                _ => bail!("{} is not an Ethernet link", link.name()),
            }
        })
    }

    pub fn send(&mut self, frame: &[u8]) -> Result<()> {
        match self
            .0
            .send_to(frame, None)
            .context("the frame was not taken")?
        {
            // A full ring loses frames, as it does in a real flood.
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => Ok(()),
            other => Ok(other?),
        }
    }
}
