//! An answer that is a patch of literals, decoded and checked on several threads.

use std::collections::VecDeque;

use bytes::Bytes;
use http_body_util::BodyExt;
use quern_proto::patch::{Parser, Record};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{Error, client::Answer};

/// Each decodes to about a MiB at most.
const MAX_TASKS: usize = 8;

#[derive(Default)]
pub(crate) struct Unpacker {
    body: Answer,
    parser: Parser,
    /// How the body ended. It is told after all that came before.
    end: Option<Result<(), Error>>,
    decoding: VecDeque<JoinHandle<Result<Vec<Record>, Error>>>,
    decoded: VecDeque<Record>,
}

impl Unpacker {
    pub fn new(body: Answer) -> Self {
        Self { body, ..Self::default() }
    }

    pub async fn next_literal(&mut self) -> Result<Option<Bytes>, Error> {
        self.next_record().await?.map(as_literal).transpose()
    }

    pub async fn next_record(&mut self) -> Result<Option<Record>, Error> {
        loop {
            while self.decoding.len() < MAX_TASKS
                && let Some(records) = self.parser.split_off().map_err(Error::nonsense)?
            {
                self.decoding.push_back(spawn_blocking(|| decode(records)));
            }
            if let Some(literal) = self.decoded.pop_front() {
                return Ok(Some(literal));
            }
            let wants_more = self.end.is_none() && self.decoding.len() < MAX_TASKS;
            tokio::select! {
                biased;
                frame = self.body.frame(), if wants_more => match frame {
                    Some(Ok(frame)) => self.parser.push(&frame.into_data().unwrap_or_default()),
                    Some(Err(cause)) => self.end = Some(Err(Error::broken(cause))),
                    None => self.end = Some(Ok(())),
                },
                Some(decoded) = async { Some(self.decoding.front_mut()?.await) } => {
                    self.decoding.pop_front();
                    self.decoded = decoded.map_err(|cause| Error::Source(cause.into()))??.into();
                }
                else => return self.end.replace(Ok(())).transpose().map(|_| None),
            }
        }
    }
}

fn decode(mut records: Parser) -> Result<Vec<Record>, Error> {
    std::iter::from_fn(|| records.next_record().map_err(Error::nonsense).transpose()).collect()
}

pub(crate) fn as_literal(record: Record) -> Result<Bytes, Error> {
    match record {
        Record::Literal(bytes) => Ok(bytes.into()),
        _ => Err(Error::nonsense("it sent a reference instead of bytes")),
    }
}
