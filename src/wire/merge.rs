//! Merges a server's COPY messages, which hold one row each, into few large ones.

const HEADER: usize = 5;
const COPY_DATA: u8 = b'd';
/// A longer row passes alone, and need not be complete first.
pub const LONGEST_MERGED: usize = 16 << 10;

#[derive(Default)]
pub struct Merger {
    /// What is left of a message that passes as it is.
    passing: usize,
    /// The bytes of rows since the last message of another kind.
    pub rows_in_a_row: usize,
}

impl Merger {
    /// Appends to `output`, and returns how much of `input` it has used.
    pub fn merge(&mut self, input: &[u8], output: &mut Vec<u8>) -> usize {
        let mut rest = input;
        loop {
            let (passed, after) = rest.split_at(self.passing.min(rest.len()));
            output.extend_from_slice(passed);
            self.passing -= passed.len();
            rest = after;

            let start = output.len();
            output.extend_from_slice(&[COPY_DATA; HEADER]);
            while let Some((row, after)) =
                next(rest).filter(mergeable).and_then(|(_, length)| rest.split_at_checked(length))
            {
                output.extend_from_slice(&row[HEADER..]);
                rest = after;
            }
            match output.len() - start {
                HEADER => output.truncate(start),
                length => {
                    output[start + 1..start + HEADER]
                        .copy_from_slice(&(length as u32 - 1).to_be_bytes());
                    self.rows_in_a_row += length;
                }
            }

            let Some((kind, length)) = next(rest).filter(|message| !mergeable(message)) else {
                return input.len() - rest.len();
            };
            self.passing = length.max(HEADER);
            self.rows_in_a_row = if kind == COPY_DATA { self.rows_in_a_row + length } else { 0 };
        }
    }
}

/// The kind and the whole length of the message that `input` starts with.
#[inline]
fn next(input: &[u8]) -> Option<(u8, usize)> {
    let [kind, length @ ..] = *input.first_chunk::<HEADER>()?;
    Some((kind, u32::from_be_bytes(length) as usize + 1))
}

/// The trailer stays a message of its own, which is how the reader knows it.
#[inline]
fn mergeable(&(kind, length): &(u8, usize)) -> bool {
    kind == COPY_DATA && length > HEADER + super::copy::TRAILER.len() && length <= LONGEST_MERGED
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each payload byte with its message's kind, and the number of messages.
    fn contents(mut stream: &[u8]) -> (Vec<(u8, u8)>, usize) {
        let (mut contents, mut count) = (Vec::new(), 0);
        while let Some((kind, length)) = next(stream) {
            contents.extend(stream[HEADER..length].iter().map(|byte| (kind, *byte)));
            (stream, count) = (&stream[length..], count + 1);
        }
        assert!(stream.is_empty());
        (contents, count)
    }

    #[test]
    fn wherever_the_stream_is_cut_only_the_number_of_messages_changes() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..30 {
            let mut stream = Vec::new();
            for _ in 0..200 {
                let length = if rng.u8(..50) == 0 { LONGEST_MERGED } else { rng.usize(..40) };
                stream.push(if rng.u8(..10) == 0 { b'N' } else { COPY_DATA });
                stream.extend((length as u32 + 4).to_be_bytes());
                stream.extend((0..length).map(|_| rng.u8(..)));
            }
            let (mut merger, mut merged, mut used, mut arrived) =
                (Merger::default(), Vec::new(), 0, 0);
            while arrived < stream.len() {
                arrived = stream.len().min(arrived + rng.usize(1..3000));
                used += merger.merge(&stream[used..arrived], &mut merged);
            }
            let (contents_after, count_after) = contents(&merged);
            assert_eq!(contents_after, contents(&stream).0);
            assert!(count_after < 150, "{count_after}");
        }
    }
}
