//! Objects one at a time, in any order, for one thread.

use quick_cache::{Weighter, unsync};

use super::{resolve::Content, table::Objects};
use crate::types::error::Result;

#[derive(Clone)]
struct BySize;

impl Weighter<u32, Content> for BySize {
    fn weight(&self, _: &u32, content: &Content) -> u64 {
        content.len() as u64 + 64
    }
}

pub struct Cache<'a> {
    objects: &'a Objects,
    kept: unsync::Cache<u32, Content, BySize>,
}

impl<'a> Cache<'a> {
    pub fn new(objects: &'a Objects, bytes: u64) -> Self {
        Self { objects, kept: unsync::Cache::with_weighter((bytes >> 13) as usize, bytes, BySize) }
    }

    pub fn get(&mut self, index: u32) -> Result<Content> {
        let mut content = None;
        let lacking = Vec::from_iter(self.objects.chain(index).take_while(|link| {
            content = self.kept.get(link).cloned();
            content.is_none()
        }));
        for link in lacking.into_iter().rev() {
            let made = self.objects.make(link, content.as_ref().map(|base| &base[..]))?;
            self.kept.insert(link, Content::clone(content.insert(made)));
        }
        Ok(content.unwrap_or_default())
    }
}
