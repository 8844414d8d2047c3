//! Finds what a warehouse rejects by halving, within a bounded number of tries.

/// Twice what it takes to find one record among 65,536. More means that the cause is in them all.
const MOST_REJECTIONS_IN_A_ROW: usize = 32;

/// The parts that are still to be tried, the first last.
pub struct Bisection<T> {
    parts: Vec<T>,
    rejections_in_a_row: usize,
}

impl<T> Bisection<T> {
    pub fn new(parts: impl DoubleEndedIterator<Item = T>) -> Self {
        Self { parts: parts.rev().collect(), rejections_in_a_row: 0 }
    }

    pub fn next(&mut self) -> Option<T> {
        self.parts.pop()
    }

    pub fn accepted(&mut self) {
        self.rejections_in_a_row = 0;
    }

    /// Says whether the halves will be tried. If not, their part fails whole.
    pub fn rejected(&mut self, halves: Option<(T, T)>) -> bool {
        self.rejections_in_a_row += 1;
        let halves = halves.filter(|_| self.rejections_in_a_row <= MOST_REJECTIONS_IN_A_ROW);
        halves.map(|(first, second)| self.parts.extend([second, first])).is_some()
    }

    pub fn into_rest(self) -> Vec<T> {
        self.parts
    }
}
