//! What breaks a rule of the OCI distribution specification.

#[derive(Debug, Clone, thiserror::Error)]
pub enum Invalid {
    #[error(
        "a repository's name is up to 255 lower-case letters and digits, in words joined by . _ __ - or /"
    )]
    Repository,
    #[error(
        "a tag is 1 to 128 letters, digits, dots, hyphens and underscores, and begins with no dot or hyphen"
    )]
    Tag,
    #[error("a digest here is sha256: and 64 lower-case hex digits")]
    Digest,
    #[error("the manifest is not valid: {0}")]
    Manifest(String),
    #[error("the manifest needs {0}, which this repository lacks: push that first")]
    MissingPart(String),
}
