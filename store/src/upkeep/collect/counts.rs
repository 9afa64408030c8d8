//! A count for each of many numbers, in about a bit for each number that has one.

use roaring::RoaringTreemap;

/// Set `n` has the numbers whose counts have bit `n` set.
#[derive(Clone, Default)]
pub struct Counts(Vec<RoaringTreemap>);

impl Counts {
    pub fn add(&mut self, number: u64) {
        for bits in &mut self.0 {
            if bits.insert(number) {
                return;
            }
            bits.remove(number);
        }
        self.0.push(RoaringTreemap::from_iter([number]));
    }

    /// True if none is left.
    pub fn subtract(&mut self, number: u64) -> bool {
        if let Some(lowest) = self.0.iter_mut().position(|bits| bits.remove(number)) {
            self.0[..lowest].iter_mut().for_each(|bits| _ = bits.insert(number));
        }
        !self.has(number)
    }

    pub fn has(&self, number: u64) -> bool {
        self.0.iter().any(|bits| bits.contains(number))
    }

    /// The numbers whose counts are not zero.
    pub fn all(&self) -> RoaringTreemap {
        self.0.iter().fold(RoaringTreemap::new(), |all, bits| all | bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_agree_with_plain_ones() {
        let (mut rng, mut counts, mut plain) = (fastrand::Rng::with_seed(1), Counts::default(), [0u32; 8]);
        for step in 0..20_000 {
            let index = rng.usize(..plain.len());
            let number = (index as u64) << 30;
            if rng.u8(..10) < if step < 8000 { 7 } else { 3 } {
                plain[index] += 1;
                counts.add(number);
            } else {
                plain[index] = plain[index].saturating_sub(1);
                assert_eq!(counts.subtract(number), plain[index] == 0);
            }
            assert_eq!(counts.all().len(), plain.iter().filter(|&&count| count > 0).count() as u64);
        }
    }
}
