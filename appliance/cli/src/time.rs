//! A time in the past, as an option gives it.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use picket_model::Timestamp;

#[derive(Clone, Copy)]
pub struct Past(pub SystemTime);

impl FromStr for Past {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ago = humantime::parse_duration(text.trim()).map(|ago| {
            let time = SystemTime::now().checked_sub(ago);
            time.unwrap_or(SystemTime::UNIX_EPOCH)
                .max(SystemTime::UNIX_EPOCH)
        });
        let at = |_| Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(text.parse::<Timestamp>()?.0));
        ago.or_else(at).map(Self).map_err(|_: &str| {
            "give an age, such as 15m or 7d, or a time with its zone, such as 2027-01-05T03:00:00Z"
        })
    }
}

impl Past {
    /// The second of `time`, or the earliest there is.
    pub fn or_ever(time: Option<Self>) -> Timestamp {
        let elapsed = time.and_then(|it| it.0.duration_since(SystemTime::UNIX_EPOCH).ok());
        Timestamp(elapsed.unwrap_or_default().as_secs())
    }
}
