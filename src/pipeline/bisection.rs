//! Bisects a batch to find the records that a warehouse rejects, within a bounded number of tries.

/// Twice the rejections needed to find one bad record among 65,536. More suggest that every record is rejected.
const MOST_REJECTIONS_IN_A_ROW: usize = 32;

/// A stack of the parts that are still to be tried.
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

    /// Records a rejection, and returns whether the halves will be tried. If not, the whole part fails.
    pub fn rejected(&mut self, halves: Option<(T, T)>) -> bool {
        self.rejections_in_a_row += 1;
        let halves = halves.filter(|_| self.rejections_in_a_row <= MOST_REJECTIONS_IN_A_ROW);
        halves.map(|(first, second)| self.parts.extend([second, first])).is_some()
    }

    pub fn into_rest(self) -> Vec<T> {
        self.parts
    }
}
