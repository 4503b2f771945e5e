//! A trial's seeded run, on samples that are spoilt at random. `BOXHOME_TEST_ROUNDS` asks for a long one.

use std::{env, panic};

use fastrand::Rng;

use super::Trial;

/// What every format finds hard.
const AWKWARD: [&[u8]; 14] = [
    b"\n",
    b"\r\n",
    b" ",
    b"\0",
    b"\xff",
    b"\x1b[2J",
    b"\xef\xbb\xbf",
    b"-",
    b"0",
    b"/",
    b"../",
    b"4294967295",
    b"18446744073709551615",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

fn spoil(input: &mut Vec<u8>, words: &[&[u8]], random: &mut Rng) {
    let start = random.usize(..=input.len());
    let end = input.len().min(start + random.usize(..12));
    let words = if words.is_empty() || random.bool() { &AWKWARD[..] } else { words };
    let word = *random.choice(words).unwrap();
    match random.u8(..8) {
        0 => drop(input.drain(start..end)),
        1 => drop(input.splice(start..start, word.to_vec())),
        2 => drop(input.splice(start..end, word.to_vec())),
        3 => {
            let (piece, to) =
                (input[start..input.len().min(start + random.usize(..64))].to_vec(), random.usize(..=input.len()));
            input.splice(to..to, piece);
        }
        4 | 5 => input[start..].iter_mut().zip(word).for_each(|(old, new)| *old = *new),
        6 => input[start..].iter_mut().take(1).for_each(|byte| *byte = random.u8(..)),
        _ => input[start..].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
    }
}

/// Some inputs must be accepted, and some must not. A costly trial gets a share of the rounds.
pub fn run(cost: usize, Trial { samples, words, check }: Trial) {
    let rounds = env::var("BOXHOME_TEST_ROUNDS").map_or(5000, |rounds| rounds.parse().unwrap()) / cost;
    let (mut random, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..rounds {
        let mut input = random.choice(&samples).unwrap().clone();
        for _ in 0..1 << random.u8(..3) {
            spoil(&mut input, words, &mut random);
        }
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| check(&input)));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("on b\"{}\"", input.escape_ascii())));
    }
    assert!(accepted > 0 && accepted < rounds, "{accepted} of {rounds} were accepted");
}
