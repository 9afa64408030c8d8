//! Damage on disk, made on purpose.

use std::{fs, os::unix::fs::FileExt};

use walkdir::WalkDir;

use super::Daemon;

impl Daemon {
    /// Restarts with a bit flipped wherever `piece` is on disk. Random bytes are stored as they are.
    pub fn damage(&mut self, piece: &[u8]) {
        self.stop();
        self.damage_while_running(piece);
        self.restart();
    }

    pub fn damage_while_running(&self, piece: &[u8]) {
        let mut flipped = 0;
        for entry in WalkDir::new(self.data_dir()).into_iter().flatten().filter(|it| it.path().is_file()) {
            for offset in memchr::memmem::find_iter(&fs::read(entry.path()).unwrap(), piece) {
                let file = fs::File::options().write(true).open(entry.path()).unwrap();
                file.write_all_at(&[piece[0] ^ 1], offset as u64).unwrap();
                flipped += 1;
            }
        }
        assert!(flipped > 0, "the bytes are not on disk as they were sent");
    }
}
