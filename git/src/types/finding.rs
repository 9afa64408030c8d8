//! What is wrong with a repository.

use std::{collections::BTreeSet, fmt};

use parking_lot::Mutex;
use serde::Serialize;

use super::error::{Error, Result};

const MAX_FINDINGS: usize = 10_000;

/// The worst comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Something is missing, or is not what was stored.
    Damage,
    /// An object is as its author made it, in a form that Git calls an error.
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// An object's kind and id, a file or a ref.
    pub subject: String,
    pub cause: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.cause)
    }
}

/// It keeps the worst, once each.
#[derive(Default)]
pub struct Findings(Mutex<BTreeSet<Finding>>);

impl Findings {
    pub fn add(&self, severity: Severity, subject: impl fmt::Display, cause: impl fmt::Display) {
        let mut all = self.0.lock();
        all.insert(Finding { severity, subject: subject.to_string(), cause: cause.to_string() });
        if all.len() > MAX_FINDINGS {
            all.pop_last();
        }
    }

    pub fn damage(&self, subject: impl fmt::Display, cause: impl fmt::Display) {
        self.add(Severity::Damage, subject, cause);
    }

    pub fn refuse_damage(&self) -> Result<()> {
        let worst = self.0.lock().first().filter(|worst| worst.severity == Severity::Damage).cloned();
        worst.map_or(Ok(()), |damage| Err(Error::Damaged(damage.to_string())))
    }

    pub fn into_list(self) -> Vec<Finding> {
        self.0.into_inner().into_iter().collect()
    }
}
