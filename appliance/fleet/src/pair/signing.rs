//! Authenticates a pair's messages with HMAC-SHA-256, under a key that only the two boxes have.
//!
//! A message is a tag, a version, a line of JSON and a body. The tag also covers the destination,
//! so that a message cannot be reflected or sent elsewhere.

use std::path::Path;

use anyhow::{Result, ensure};
use picket_service::secret;
use ring::hmac::{self, HMAC_SHA256, Key};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::metrics::RefusalReason;

const TAG_LEN: usize = 32;
const MIN_KEY_LEN: usize = 32;
/// The version of the messages, and of the flow records in them.
const VERSION: u8 = 1;
const _: () = assert!(picket_engine::Record::VERSION == 1);

pub struct PairKey(Key);

impl PairKey {
    pub fn read(path: &Path) -> Result<Self> {
        let key = secret::read_line(path)?;
        ensure!(
            key.len() >= MIN_KEY_LEN,
            "{} is too short for a key: make one with `openssl rand -hex 32`",
            path.display()
        );
        Ok(Self(Key::new(HMAC_SHA256, key.as_bytes())))
    }

    fn key_for(&self, destination: &str) -> Key {
        Key::new(
            HMAC_SHA256,
            hmac::sign(&self.0, destination.as_bytes()).as_ref(),
        )
    }

    pub fn sign(&self, destination: &str, header: &impl Serialize, body: &[u8]) -> Result<Vec<u8>> {
        let header = serde_json::to_vec(header)?;
        let mut message = [&[0; TAG_LEN][..], &[VERSION], &header, b"\n", body].concat();
        let (tag, rest) = message.split_at_mut(TAG_LEN);
        tag.copy_from_slice(hmac::sign(&self.key_for(destination), rest).as_ref());
        Ok(message)
    }

    pub fn verify<'m, T: DeserializeOwned>(
        &self,
        destination: &str,
        message: &'m [u8],
    ) -> Result<(T, &'m [u8]), RefusalReason> {
        let (tag, rest) = message
            .split_at_checked(TAG_LEN)
            .ok_or(RefusalReason::Forged)?;
        hmac::verify(&self.key_for(destination), rest, tag).map_err(|_| RefusalReason::Forged)?;
        let parse = || {
            let rest = rest.strip_prefix(&[VERSION])?;
            let end = rest.iter().position(|&byte| byte == b'\n')?;
            Some((serde_json::from_slice(&rest[..end]).ok()?, &rest[end + 1..]))
        };
        parse().ok_or(RefusalReason::Unreadable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unchanged_message_verifies_and_only_at_its_destination() {
        let pair_key = |key: &str| PairKey(Key::new(HMAC_SHA256, key.as_bytes()));
        let message = pair_key("ours").sign("here", &7, b"flows").unwrap();
        let verify = |key, destination, message| pair_key(key).verify::<u8>(destination, message);
        assert_eq!(verify("ours", "here", &message), Ok((7, &b"flows"[..])));
        assert_eq!(
            verify("theirs", "here", &message),
            Err(RefusalReason::Forged)
        );
        assert_eq!(
            verify("ours", "there", &message),
            Err(RefusalReason::Forged)
        );
        for at in 0..message.len() {
            let mut altered = message.clone();
            altered[at] ^= 1;
            for message in [&altered, &message[..at]] {
                assert_eq!(
                    pair_key("ours").verify::<u8>("here", message),
                    Err(RefusalReason::Forged)
                );
            }
        }
    }
}
