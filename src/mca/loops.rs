//! The innermost loops of a function.

use std::collections::BTreeSet;

use padfn_binfmt::Cfg;

/// When a depth-first walk entered and left each block.
fn spans(successors: &[Vec<usize>], entry: usize) -> Vec<(usize, usize)> {
    let mut spans = vec![(0, 0); successors.len()];
    let (mut stack, mut clock) = (vec![(entry, successors[entry].iter())], 1);
    spans[entry].0 = clock;
    while let Some((block, rest)) = stack.last_mut() {
        clock += 1;
        match rest.find(|&&next| spans[next].0 == 0) {
            Some(&next) => {
                spans[next].0 = clock;
                stack.push((next, successors[next].iter()));
            }
            None => {
                spans[*block].1 = clock;
                stack.pop();
            }
        }
    }
    spans
}

/// The blocks of each loop that holds no other, in the order of the code.
pub(super) fn innermost(cfg: &Cfg, entry: usize) -> Vec<BTreeSet<usize>> {
    let successors: Vec<Vec<usize>> =
        cfg.blocks().iter().map(|block| block.successors().iter().map(|id| id.index()).collect()).collect();
    let mut predecessors = vec![Vec::new(); successors.len()];
    for (block, successors) in successors.iter().enumerate() {
        successors.iter().for_each(|&next| predecessors[next].push(block));
    }
    let spans = spans(&successors, entry);
    let is_under = |block: usize, header: usize| {
        spans[block].0 != 0 && (spans[header].0..=spans[header].1).contains(&spans[block].0)
    };
    let is_header: Vec<bool> =
        (0..spans.len()).map(|block| predecessors[block].iter().any(|&from| is_under(from, block))).collect();
    let body = |header: usize| {
        let (mut body, mut pending) = (BTreeSet::from([header]), vec![header]);
        while let Some(block) = pending.pop() {
            for &from in predecessors[block].iter().filter(|&&from| is_under(from, header) && body.insert(from)) {
                pending.push(Some(from).filter(|&from| !is_header[from])?);
            }
        }
        Some(body)
    };
    (0..spans.len()).filter(|&block| is_header[block]).filter_map(body).collect()
}
