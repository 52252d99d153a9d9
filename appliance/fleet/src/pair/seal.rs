//! Proof that a message is from the other box: HMAC-SHA-256, under a key that only the two have.
//!
//! A message is a tag, a version, a line of JSON and a body. The tag also covers where it was sent,
//! so that it cannot be turned round or sent elsewhere.

use std::path::Path;

use anyhow::{Result, ensure};
use picket_service::secret;
use ring::hmac::{self, HMAC_SHA256, Key};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::metrics::Refusal;

const TAG_LEN: usize = 32;
const MIN_KEY_LEN: usize = 32;
/// Of the messages, and of the flow records in them.
const VERSION: u8 = 1;
const _: () = assert!(picket_engine::Record::VERSION == 1);

pub struct Seal(Key);

impl Seal {
    pub fn read(path: &Path) -> Result<Self> {
        let key = secret::read_line(path)?;
        ensure!(
            key.len() >= MIN_KEY_LEN,
            "{} is too short for a key: make one with `openssl rand -hex 32`",
            path.display()
        );
        Ok(Self(Key::new(HMAC_SHA256, key.as_bytes())))
    }

    fn key_for(&self, place: &str) -> Key {
        Key::new(HMAC_SHA256, hmac::sign(&self.0, place.as_bytes()).as_ref())
    }

    pub fn close(&self, place: &str, header: &impl Serialize, body: &[u8]) -> Result<Vec<u8>> {
        let header = serde_json::to_vec(header)?;
        let mut message = [&[0; TAG_LEN][..], &[VERSION], &header, b"\n", body].concat();
        let (tag, rest) = message.split_at_mut(TAG_LEN);
        tag.copy_from_slice(hmac::sign(&self.key_for(place), rest).as_ref());
        Ok(message)
    }

    pub fn open<'m, T: DeserializeOwned>(
        &self,
        place: &str,
        message: &'m [u8],
    ) -> Result<(T, &'m [u8]), Refusal> {
        let (tag, rest) = message.split_at_checked(TAG_LEN).ok_or(Refusal::Forged)?;
        hmac::verify(&self.key_for(place), rest, tag).map_err(|_| Refusal::Forged)?;
        let parse = || {
            let rest = rest.strip_prefix(&[VERSION])?;
            let end = rest.iter().position(|&byte| byte == b'\n')?;
            Some((serde_json::from_slice(&rest[..end]).ok()?, &rest[end + 1..]))
        };
        parse().ok_or(Refusal::Unreadable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_untouched_message_opens_and_only_where_it_was_sent() {
        let seal = |key: &str| Seal(Key::new(HMAC_SHA256, key.as_bytes()));
        let message = seal("ours").close("here", &7, b"flows").unwrap();
        let open = |key, place, message| seal(key).open::<u8>(place, message);
        assert_eq!(open("ours", "here", &message), Ok((7, &b"flows"[..])));
        assert_eq!(open("theirs", "here", &message), Err(Refusal::Forged));
        assert_eq!(open("ours", "there", &message), Err(Refusal::Forged));
        for at in 0..message.len() {
            let mut altered = message.clone();
            altered[at] ^= 1;
            for message in [&altered, &message[..at]] {
                assert_eq!(
                    seal("ours").open::<u8>("here", message),
                    Err(Refusal::Forged)
                );
            }
        }
    }
}
