//! Watches one kind, starting from the resourceVersion of its list.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use futures_util::TryStreamExt;
use hyper::StatusCode;
use picket_export::Key;
use picket_service::response::{Body, HttpError, TooLarge};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::list::Cursor;
use super::object::{self, ApiObject, MAX_OBJECT_BYTES};
use super::session::{Session, target};
use super::update::Update;

/// The server is asked to end each watch after this long, so a longer silence means that the
/// connection is dead.
const WATCH_SECONDS: u64 = 30;
const MAX_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 5);

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub struct Watch {
    body: Body,
    unread: BytesMut,
    /// How many bytes of `unread` are known to contain no newline.
    searched: usize,
}

impl Watch {
    pub async fn start(session: &Session<'_>, cursor: &Cursor) -> Result<Self> {
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &WATCH_SECONDS.to_string()),
            ("resourceVersion", &cursor.resource_version),
        ];
        let body = session
            .get_once(&target(&cursor.path(), &query))
            .await?
            .body;
        Ok(Self {
            body,
            unread: BytesMut::new(),
            searched: 0,
        })
    }

    /// Returns the next change. After `None`, the caller can start a new watch from the cursor
    /// without missing an event. After an error, it must list again.
    pub async fn next(
        &mut self,
        session: &Session<'_>,
        cursor: &mut Cursor,
    ) -> Result<Option<Update>> {
        while let Some(line) = self.line().await? {
            let event: Event<'_> = serde_json::from_slice(&line)
                .ok()
                .context("the watch sent something other than an event")?;
            let object = object::decode(event.object)?;
            if event.r#type == "ERROR" {
                let code = object["code"].to_string().parse();
                let message = object["message"].as_str().unwrap_or_default();
                bail!(HttpError::new(
                    code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
                    message
                ));
            }
            let reached = object["metadata"]["resourceVersion"].as_str();
            cursor.resource_version = reached.context("an event has no resourceVersion")?.into();
            match event.r#type {
                "BOOKMARK" => {}
                "DELETED" => {
                    let key = Key::of(cursor.kind, &object);
                    cursor.budget.remove(&key);
                    return Ok(Some(Update::Delete(key)));
                }
                "ADDED" | "MODIFIED" => {
                    let object =
                        ApiObject::new(cursor.kind, cursor.version, object, session.cluster)?;
                    cursor.budget.add(&object)?;
                    return Ok(Some(Update::Put(Box::new(object))));
                }
                _ => bail!("the watch sent an unknown type of event"),
            }
        }
        Ok(None)
    }

    /// Returns the next complete line. If the stream ends within a line, that line is dropped.
    async fn line(&mut self) -> Result<Option<BytesMut>> {
        loop {
            if let Some(at) = self.unread[self.searched..]
                .iter()
                .position(|&byte| byte == b'\n')
            {
                let length = std::mem::take(&mut self.searched) + at + 1;
                return Ok(Some(self.unread.split_to(length)));
            }
            self.searched = self.unread.len();
            ensure!(
                self.searched <= MAX_OBJECT_BYTES,
                TooLarge(MAX_OBJECT_BYTES)
            );
            match timeout(MAX_SILENCE, self.body.try_next()).await {
                Ok(Ok(Some(chunk))) => self.unread.extend_from_slice(&chunk),
                Ok(Ok(None) | Err(_)) => return Ok(None),
                Err(_) => bail!("the watch timed out"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{StreamExt, stream};

    use super::*;

    fn watch_of(
        body: impl IntoIterator<Item = Result<&'static str>, IntoIter: Send + 'static>,
    ) -> Watch {
        let body = stream::iter(body).map_ok(Into::into).boxed();
        Watch {
            body,
            unread: BytesMut::new(),
            searched: 0,
        }
    }

    #[tokio::test]
    async fn a_line_that_is_cut_short_is_dropped() {
        let mut watch = watch_of([Ok("on"), Ok("e\ntwo\nthr"), Err(anyhow::anyhow!("a gap"))]);
        assert_eq!(watch.line().await.unwrap().unwrap(), "one\n");
        assert_eq!(watch.line().await.unwrap().unwrap(), "two\n");
        assert_eq!(watch.line().await.unwrap(), None);
    }

    #[tokio::test]
    async fn an_endless_line_is_refused() {
        let chunk: &str = "x".repeat(1 << 20).leak();
        let mut watch = watch_of(std::iter::repeat_with(move || Ok(chunk)));
        assert!(watch.line().await.unwrap_err().is::<TooLarge>());
    }
}
