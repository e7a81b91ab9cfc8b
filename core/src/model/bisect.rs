//! Binary search over numbers, such as those of records.

/// The first number for which `holds` does, as it then does for the rest; or else `end`.
pub fn first_where(mut low: u64, mut end: u64, holds: impl Fn(u64) -> bool) -> u64 {
    while low < end {
        let middle = low.midpoint(end);
        if holds(middle) {
            end = middle;
        } else {
            low = middle + 1;
        }
    }
    end
}
