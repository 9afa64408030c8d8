"""The checks fail when they should."""

import subprocess
import tempfile
import unittest
from pathlib import Path

import interface
import layers
import links

SOUND = {
    "Cargo.toml": '[workspace]\nmembers = ["store"]',
    "docs/architecture.md": "store  db < read | upload\n    < top",
    "store/src/lib.rs": "pub use upload::Upload;",
    "store/src/db/mod.rs": "use rocksdb::DB;\npub use self::keys::Key;",
    "store/src/db/keys.rs": "// use super::rows::Row;",
    "store/src/db/rows.rs": "use super::{Key, keys};",
    "store/src/read.rs": "use crate::{db::{keys, rows::Row}};",
    "store/src/upload.rs": "",
    "store/src/top.rs": "use crate::{read, Upload};",
}

RELEASE = "pub struct S { pub a: u8 }\npub enum E { A }\npub trait T { fn f(&self); }\npub fn f(_: &[S]) {}"


class Checks(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_a_link_needs_its_file_and_its_heading(self) -> None:
        (self.folder / "README.md").write_text("# A b\n[sound](#a-b), [lost](#a-c), [gone](docs/gone.md)")
        self.assertEqual(len(list(links.broken_links(self.folder))), 2)

    def faults(self, changed: dict[str, str]) -> str:
        for name, text in (SOUND | changed).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        return "\n".join(layers.faults(self.folder))

    def test_layers(self) -> None:
        self.assertEqual(self.faults({}), "")
        self.assertIn("circle", self.faults({"store/src/db/keys.rs": "fn f(_: super::rows::Row) {}"}))
        self.assertIn("read uses upload", self.faults({"store/src/read.rs": "use crate::Upload;"}))
        self.assertIn("uses rocksdb", self.faults({"store/src/top.rs": "fn f(_: rocksdb::DB) {}"}))
        self.assertIn("disagree", self.faults({"store/src/new.rs": ""}))

    def documented(self, source: str) -> list[Path]:
        (self.folder / "c.rs").write_text(source)
        rustdoc = Path(__file__).with_name("rustdoc-json.sh")
        subprocess.run([rustdoc, "--crate-type=lib", "--edition=2024", "c.rs"], cwd=self.folder, check=True)
        return [self.folder / "doc/c.json"]

    def test_interface(self) -> None:
        released = self.folder / "released.txt"
        released.write_text("\n".join(interface.interface(self.documented(RELEASE))))
        grown = f"mod inner {{ {RELEASE} }}\npub use inner::{{E, S, T, f}};\npub fn g() {{}}"
        self.assertEqual(interface.missing(released, self.documented(grown)), [])
        for old, new in [
            ("pub fn f", "fn f"),
            ("&[S]", "&mut [S]"),
            ("pub a: u8", "pub a: u8, pub b: u8"),
            ("{ A }", "{ A, B }"),
            ("fn f(&self);", "fn f(&self); fn g(&self);"),
        ]:
            self.assertNotEqual(
                interface.missing(released, self.documented(RELEASE.replace(old, new))), [], new
            )
