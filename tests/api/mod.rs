//! The native routes, as docs/api.md describes them.

mod access;
mod append;
mod bad_input;
mod buckets;
mod expiry;
mod jobs;
mod lenses;
mod lists;
mod metrics;
mod objects;
mod ranges;
mod repack;
mod status_page;
mod tokens;

const OBJECTS: &str = "/v1/buckets/one/objects";
const NAMES: &str = "/v1/buckets/one/names";
