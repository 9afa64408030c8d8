//! The command line. Each command is a file with its `Args` and its `run`.

mod bench;
mod bucket;
mod cp;
mod doctor;
mod du;
mod get;
mod git;
mod job;
mod ls;
mod manual;
mod pull;
mod put;
mod remote;
mod rm;
mod serve;
mod stat;
mod stats;
mod terminal;
mod token;
mod tree;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use quern_proto::wire::JobKind;

/// Content-addressed storage that puts an idle GPU to work.
#[derive(Parser)]
#[command(name = "quern", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve(serve::Args),
    /// Store files, folders or standard input, and print their ids as b3sum would
    Put(put::Args),
    /// Download an object, a tree or all names with a prefix, and check their ids
    Get(get::Args),
    /// List a bucket's names, then its objects that have none
    Ls(ls::Args),
    /// Give an object another name, without moving its bytes
    Cp(cp::Args),
    /// Describe one object
    Stat(stat::Args),
    /// Have an edge fetch objects from its origin before anyone asks for them
    Pull(pull::Args),
    /// Remove names, one by one or by prefix, or objects stored by id, or only an edge's copies
    Rm(rm::Args),
    /// List or delete buckets
    Bucket(bucket::Args),
    /// Show how much the store holds and how much space it saves
    Stats(stats::Args),
    /// Show what buckets or prefixes hold, and what deleting them would free
    Du(du::Args),
    /// Give back the space of what was removed
    Gc(job::Args),
    /// Check every stored byte, and name the damaged objects
    Scrub(job::Args),
    /// Shrink new chunks now, with zstd and deltas against similar ones
    Repack(job::Args),
    /// Make a consistent copy of the running store
    Backup(job::BackupArgs),
    /// Check or repack a Git repository, on the GPU or on all cores
    Git(git::Args),
    /// Make tokens for the daemon's configuration
    Token(token::Args),
    /// Measure throughput, latency and cost
    Bench(bench::Args),
    /// Say which GPUs can be used, or what is wrong with a daemon
    Doctor(doctor::Args),
    /// Print a shell's completions for these commands
    Completions(manual::CompletionsArgs),
    /// Write the man pages
    Man(manual::ManArgs),
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => serve::run(args),
            Self::Put(args) => put::run(args),
            Self::Get(args) => get::run(args),
            Self::Ls(args) => ls::run(args),
            Self::Cp(args) => cp::run(args),
            Self::Stat(args) => stat::run(args),
            Self::Pull(args) => pull::run(args),
            Self::Rm(args) => rm::run(args),
            Self::Bucket(args) => bucket::run(args),
            Self::Stats(args) => stats::run(args),
            Self::Du(args) => du::run(args),
            Self::Gc(args) => job::run(JobKind::Gc, args),
            Self::Scrub(args) => job::run(JobKind::Scrub, args),
            Self::Repack(args) => job::run(JobKind::Repack, args),
            Self::Backup(args) => job::run_backup(args),
            Self::Git(args) => git::run(args),
            Self::Token(args) => token::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Completions(args) => manual::run_completions(args, Cli::command()),
            Self::Man(args) => manual::run_man(args, Cli::command()),
        }
    }
}

pub fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(terminal::fail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_of_a_command_clash() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_argument_has_help() {
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{} {}", command.get_name(), argument.get_id());
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
