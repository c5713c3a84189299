//! Dominators and loops, held against their definitions.

use std::collections::BTreeSet;

use padfn::{BlockId, Cfg, Object, Program};
use padfn_tests::Scratch;

fn with_graphs(bodies: &[String], check: impl Fn(&Cfg)) {
    let function = |(n, body)| format!(".globl f{n}\n.type f{n}, @function\nf{n}:\n{body}ret\n.size f{n}, .-f{n}\n");
    let scratch = Scratch::default();
    scratch.write("in.s", bodies.iter().enumerate().map(function).collect::<String>());
    scratch.ok("as in.s -o in.o");
    let bytes = scratch.read("in.o");
    let object = Object::read(&bytes).unwrap();
    let program = Program::lift(&object).unwrap();
    assert_eq!(program.functions().iter().map(|function| check(function.cfg())).count(), bodies.len());
}

/// The blocks that `edges` lead to from `pending`, short of `barrier`.
fn reach<'c>(
    mut pending: Vec<BlockId>,
    barrier: BlockId,
    edges: impl Fn(BlockId) -> &'c [BlockId],
) -> BTreeSet<BlockId> {
    let mut found = BTreeSet::new();
    while let Some(block) = pending.pop() {
        if block != barrier && found.insert(block) {
            pending.extend(edges(block));
        }
    }
    found
}

#[test]
fn random_graphs() {
    let mut random = fastrand::Rng::with_seed(1);
    let body = |n| {
        let size = random.usize(1..24);
        let block =
            |at| format!(".L{n}_{at}: {} .L{n}_{}\n", ["jne", "jmp"][random.usize(..8) / 7], random.usize(..size));
        (0..size).map(block).collect()
    };
    with_graphs(&(0..500).map(body).collect::<Vec<String>>(), |cfg| {
        let dominators = cfg.dominators();
        let mut bodies = Vec::new();
        for header in cfg.ids() {
            let around = reach(vec![cfg.entry().unwrap()], header, |block| cfg.block(block).successors());
            assert!(cfg.ids().all(|block| dominators.dominates(header, block) != around.contains(&block)), "{cfg:?}");
            let latches = cfg.block(header).predecessors().iter().copied().filter(|latch| !around.contains(latch));
            let latches: Vec<_> = latches.collect();
            if !latches.is_empty() {
                let mut body = reach(latches, header, |block| cfg.block(block).predecessors());
                body.insert(header);
                bodies.push((header, body));
            }
        }
        // The header of the smallest loop that holds a block, but for one.
        let nearest = |block, except: Option<BlockId>| {
            let holding = bodies.iter().filter(|(header, body)| Some(*header) != except && body.contains(&block));
            holding.min_by_key(|(_, body)| body.len()).map(|found| found.0)
        };
        let wanted = bodies.iter().map(|&(header, _)| {
            let own = cfg.ids().filter(|&block| nearest(block, None) == Some(header));
            (header, nearest(header, Some(header)), own.collect())
        });
        let found = cfg.loops().into_iter().map(|found| (found.header, found.parent, found.blocks));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(wanted), "{cfg:?}");
    });
}

#[test]
fn a_deep_nest_lists_each_block_once() {
    const DEPTH: usize = 20_000;
    let heads = (0..DEPTH).map(|level| format!(".L{level}: incl %eax\n"));
    let latches = (0..DEPTH).rev().map(|level| format!("jne .L{level}\n"));
    with_graphs(&[heads.chain(latches).collect()], |cfg| {
        let loops = cfg.loops();
        assert_eq!((loops.len(), loops.iter().map(|found| found.blocks.len()).sum()), (DEPTH, 2 * DEPTH - 1));
    });
}
