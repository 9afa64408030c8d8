//! Chosen ranges of an object, one after another, as they arrive compressed.

use std::{collections::VecDeque, mem};

use bytes::Bytes;
use http::{Method, header};
use quern_proto::{
    ObjectId,
    patch::{Delta, Record},
    wire::RangesRequest,
};

use crate::{
    Bucket, Error, Key,
    client::whole_body,
    unpacker::{Unpacker, as_literal},
};

pub(crate) struct Literals {
    bucket: Bucket,
    id: ObjectId,
    /// The offsets and sizes that have not been taken.
    wanted: VecDeque<(u64, u64)>,
    body: Unpacker,
    decoded: Bytes,
    body_brought_some: bool,
    takes_deltas: bool,
}

impl Literals {
    pub async fn request(
        bucket: &Bucket,
        id: ObjectId,
        ranges: Vec<(u64, u64)>,
        takes_deltas: bool,
    ) -> Result<Self, Error> {
        let mut literals = Self {
            bucket: bucket.clone(),
            id,
            wanted: ranges.into_iter().filter(|&(_, size)| size > 0).collect(),
            body: Unpacker::default(),
            decoded: Bytes::new(),
            body_brought_some: false,
            takes_deltas,
        };
        if !literals.wanted.is_empty() {
            literals.ask().await?;
        }
        Ok(literals)
    }

    /// At most `max_bytes` of the current range.
    pub async fn take(&mut self, max_bytes: u64) -> Result<Bytes, Error> {
        if self.decoded.is_empty() {
            self.decoded = as_literal(self.receive().await?)?;
        }
        let taken = self.advance(max_bytes.min(self.decoded.len() as u64))?;
        Ok(self.decoded.split_to(taken as usize))
    }

    /// The next chunk, if it comes as a delta. Otherwise its bytes are there to [`take`](Self::take).
    pub async fn take_delta(&mut self) -> Result<Option<Delta>, Error> {
        if self.decoded.is_empty() {
            match self.receive().await? {
                Record::Delta(delta) => return self.advance(delta.size as u64).map(|_| Some(delta)),
                other => self.decoded = as_literal(other)?,
            }
        }
        Ok(None)
    }

    fn advance(&mut self, max_bytes: u64) -> Result<u64, Error> {
        let Some((offset, size)) = self.wanted.front_mut() else { return Err(too_much()) };
        let taken = max_bytes.min(*size);
        (*offset, *size) = (*offset + taken, *size - taken);
        self.wanted.pop_front_if(|(_, size)| *size == 0);
        self.body_brought_some |= taken > 0;
        Ok(taken)
    }

    /// Reads to the end, which frees the connection for the next request.
    pub async fn finish(mut self) -> Result<(), Error> {
        match self.body.next_literal().await? {
            None if self.decoded.is_empty() => Ok(()),
            _ => Err(too_much()),
        }
    }

    async fn ask(&mut self) -> Result<(), Error> {
        let (client, deltas) = (&self.bucket.client, if self.takes_deltas { "&deltas=true" } else { "" });
        let path = format!("{}/ranges?stored=true{deltas}", self.bucket.path_of(&Key::Id(self.id)));
        let head = client.request(Method::POST, &path).header(header::CONTENT_TYPE, "application/json");
        let ranges = RangesRequest { ranges: self.wanted.clone().into() };
        let request = whole_body(serde_json::to_vec(&ranges).map_err(Error::nonsense)?);
        self.body = Unpacker::new(client.send(head, request).await?.into_body());
        Ok(())
    }

    /// A connection that breaks is followed by another, for as long as each brings something.
    async fn receive(&mut self) -> Result<Record, Error> {
        loop {
            match self.body.next_record().await {
                Err(broken @ Error::Broken(_)) if mem::take(&mut self.body_brought_some) => {
                    self.ask().await.map_err(|again| broken.unless_damaged(again))?
                }
                outcome => return outcome?.ok_or_else(|| Error::broken("its answer ended early")),
            }
        }
    }
}

fn too_much() -> Error {
    Error::nonsense("it sent more than was asked for")
}
