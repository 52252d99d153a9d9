//! The store's process.

use std::io::{self, BufRead, Write};
use std::path::Path;

use serde::Serialize;

use super::database::Database;
use super::protocol::{Failure, Limits, Request};

/// Answers the requests in `input` from the database at `path`, until they end or one fails.
pub fn serve(path: &Path, input: impl BufRead, mut output: impl Write) -> io::Result<()> {
    let mut database = None;
    for line in input.lines() {
        let (limits, request) = serde_json::from_str(&line?)?;
        let reply = answer(&mut database, path, limits, request);
        match &reply {
            Ok(reply) => writeln!(output, "{reply}")?,
            Err(failure) => writeln!(output, "{}", to_json(&Err::<(), _>(failure)))?,
        }
        output.flush()?;
        if reply.is_err() {
            break;
        }
    }
    Ok(())
}

fn answer(
    database: &mut Option<Database>,
    path: &Path,
    limits: Limits,
    request: Request,
) -> Result<String, Failure> {
    fn reply(value: impl Serialize) -> String {
        to_json(&Ok::<_, ()>(value))
    }
    let database = match database {
        Some(database) => database,
        None => database.insert(Database::open(path, limits)?),
    };
    match request {
        Request::Write(batch) => database.write(&batch).map(reply),
        Request::Rows { since, from } => database.rows(since, from).map(reply),
        Request::Events { from, until } => database.events(from, until).map(reply),
    }
}

fn to_json(reply: &impl Serialize) -> String {
    serde_json::to_string(reply).expect("a reply is plain data")
}
