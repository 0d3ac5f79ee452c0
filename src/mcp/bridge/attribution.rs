//! Which call a server's question belongs to. On a single channel, the question does not say.
//!
//! Among the calls of one credential a wrong guess reaches the same client, so the likeliest is taken. Between
//! credentials there is no guessing: an assistant that may only read must not confirm another's deletion.

use std::time::Duration;

use tokio::time::Instant;

/// Calls that began within this span count as sent together, and their questions as coming in order.
const TOGETHER: Duration = Duration::from_millis(50);

/// An open call that can lead to a question.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub id: u64,
    pub credential: &'a str,
    pub began: Instant,
    pub awaits_answer: bool,
    pub is_cancelled: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Attribution {
    To(u64),
    Nobody,
    /// It belongs to one of these, and will be clear once the others have finished.
    OneOf(Vec<u64>),
}

/// `calls` are in the order in which they were sent.
pub fn attribute(mut calls: Vec<Candidate<'_>>) -> Attribution {
    if calls.iter().any(|call| !call.awaits_answer) {
        calls.retain(|call| !call.awaits_answer);
    }
    let Some(newest) = calls.last() else {
        return Attribution::Nobody;
    };
    if calls.iter().any(|call| call.credential != newest.credential) {
        return Attribution::OneOf(calls.iter().map(|call| call.id).collect());
    }
    let mut wanted = calls.iter().filter(|call| !call.is_cancelled);
    let newest = wanted.clone().next_back().unwrap_or(newest);
    Attribution::To(wanted.find(|call| newest.began - call.began <= TOGETHER).unwrap_or(newest).id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_goes_to_the_likeliest_call_of_one_credential_and_is_never_guessed_between_two() {
        let start = Instant::now();
        let of = |calls: &[(&'static str, u64, bool)]| {
            let candidate = |(&(credential, millis, awaits_answer), id)| {
                let began = start + Duration::from_millis(millis);
                Candidate { id, credential, began, awaits_answer, is_cancelled: false }
            };
            attribute(calls.iter().zip(1..).map(candidate).collect())
        };
        assert_eq!(of(&[]), Attribution::Nobody);
        assert_eq!(of(&[("a", 0, false), ("a", 900, false)]), Attribution::To(2));
        assert_eq!(of(&[("a", 0, false), ("a", 900, false), ("a", 901, false)]), Attribution::To(2));
        assert_eq!(of(&[("a", 0, true)]), Attribution::To(1));
        assert_eq!(of(&[("a", 0, false), ("b", 900, true)]), Attribution::To(1));
        assert_eq!(of(&[("a", 0, false), ("b", 900, false)]), Attribution::OneOf(vec![1, 2]));
    }
}
