//! Checks a copy of the database: that it opens, and that every block of chosen files has its checksum.

use std::{collections::HashSet, path::Path};

use rocksdb::Options;

use super::{blocks, column::Column, instance::Rocks, keys, logs, scan::uncached, tuning};
use crate::types::{Error, Result};

const READ_AHEAD_BYTES: usize = 2 << 20;

/// Fails with [`Error::Damaged`] at the first fault, and with whatever `go_on` gives. Returns the names of
/// the SST files that the copy uses.
pub fn verify(
    path: &Path,
    is_chosen: impl Fn(&str) -> bool,
    go_on: impl Fn() -> Result<()>,
) -> Result<HashSet<String>> {
    logs::check(path, false)?;
    let (mut options, family_options) = (tuning::scratch(), Options::default());
    // The descriptors are the running store's.
    tuning::open_fewest_files(&mut options);
    let names = Rocks::list_cf(&options, path)?;
    let families = names.iter().map(|name| (name, family_options.clone()));
    let copy = Rocks::open_cf_with_opts_for_read_only(&options, path, families, false)?;
    let mut used = HashSet::new();
    for file in copy.live_files()? {
        let name = file.name.trim_start_matches('/');
        used.insert(name.to_owned());
        let checked = match Column::parse(&file.column_family_name).filter(|_| is_chosen(name)) {
            Some(Column::Table(_)) => blocks::check_file(&path.join(name), file.size as u64, &go_on),
            Some(Column::Bodies(_)) => {
                let keys = (file.start_key.unwrap_or_default(), file.end_key.unwrap_or_default());
                read_rows(&copy, &file.column_family_name, keys, &go_on)
            }
            None => Ok(()),
        };
        checked.map_err(|error| match error.or_damage() {
            Error::Damaged(cause) => Error::Damaged(format!("{name}: {cause}")),
            other => other,
        })?;
    }
    Ok(used)
}

fn read_rows(
    copy: &Rocks,
    family: &str,
    (first, last): (Vec<u8>, Vec<u8>),
    go_on: impl Fn() -> Result<()>,
) -> Result<()> {
    let family = copy.cf_handle(family).ok_or_else(|| Error::Damaged(format!("{family} is missing")))?;
    let mut options = uncached();
    options.set_iterate_upper_bound(keys::after(&last));
    options.set_readahead_size(READ_AHEAD_BYTES);
    let mut rows = copy.raw_iterator_cf_opt(&family, options);
    rows.seek(first);
    while rows.valid() {
        go_on()?;
        rows.next();
    }
    Ok(rows.status()?)
}
