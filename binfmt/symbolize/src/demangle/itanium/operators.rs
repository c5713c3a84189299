//! The operators' two-letter codes.

use super::text::Binding::{self, *};

#[derive(Clone, Copy)]
pub(super) enum Form {
    Prefix,
    /// `++` and `--`, which stand on either side.
    Step,
    Infix(Binding),
    /// Its expressions have a syntax of their own.
    Special,
}

#[derive(Clone, Copy)]
pub(super) struct Operator {
    pub symbol: &'static str,
    pub form: Form,
}

/// Codes and symbols, in pairs.
const TABLE: [(Form, &str); 16] = [
    (Form::Prefix, "ps + ng - ad & de * co ~ nt ! aw co_await"),
    (Form::Step, "pp ++ mm --"),
    (Form::Infix(Product), "ml * dv / rm %"),
    (Form::Infix(Sum), "pl + mi -"),
    (Form::Infix(Shift), "ls << rs >>"),
    (Form::Infix(Spaceship), "ss <=>"),
    (Form::Infix(Relation), "lt < gt > le <= ge >="),
    (Form::Infix(Equality), "eq == ne !="),
    (Form::Infix(BitAnd), "an &"),
    (Form::Infix(BitXor), "eo ^"),
    (Form::Infix(BitOr), "or |"),
    (Form::Infix(And), "aa &&"),
    (Form::Infix(Or), "oo ||"),
    (Form::Infix(Assignment), "aS = pL += mI -= mL *= dV /= rM %= aN &= oR |= eO ^= lS <<= rS >>="),
    (Form::Infix(Comma), "cm ,"),
    (Form::Special, "nw new na new[] dl delete da delete[] pm ->* pt -> cl () ix [] qu ?"),
];

/// Takes an operator's code off the front of `text`.
pub(super) fn take(text: &mut &str) -> Option<Operator> {
    let (code, rest) = text.split_at_checked(2)?;
    let operator = TABLE.iter().find_map(|&(form, pairs)| {
        let mut words = pairs.split(' ');
        words.find(|&word| word == code && code.bytes().all(|byte| byte.is_ascii_alphabetic()))?;
        Some(Operator { symbol: words.next()?, form })
    })?;
    *text = rest;
    Some(operator)
}
