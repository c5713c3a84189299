//! What the hardware models know of a processor and llvm-mca does not. A figure of zero turns its mechanism off.
//! `docs/models.md` explains each keyword.

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Decoders {
    pub count: u32,
    pub decode_uops: u32,
    pub fetch_bytes: u32,
    pub predecode_width: u32,
    pub prefix_stall: u32,
    pub instruction_queue: u32,
    pub last_decoder_fuses: u32,
    pub microcode_stall: u32,
    pub uop_queue: u32,
    pub cache_width: u32,
    pub cached_repeats: u32,
    pub jump_erratum: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Mechanisms {
    pub decoders: Decoders,
    /// With these, an instruction is split into the micro-ops that load, compute and store.
    pub load_ports: Option<u8>,
    pub store_address_ports: Option<u8>,
    pub simple_store_address_ports: Option<u8>,
    pub store_data_ports: Option<u8>,
    pub integer_ports: Option<u8>,
    pub branch_ports: Option<u8>,
    pub taken_branch_ports: Option<u8>,
    /// Units that some accesses need beside their ports.
    pub store_commit: Option<u8>,
    pub load_bank: Option<u8>,
    pub vector_load_unit: Option<u8>,
    pub vector_store_unit: Option<u8>,
    pub cache_unit: Option<u8>,
    /// What a taken branch needs beside its port.
    pub jump_unit: Option<u8>,
    pub commit_bytes: u32,
    pub narrow_store_interval: u32,
    pub complex_address_delay: u32,
    pub load_latency: u32,
    pub chase_latency: u32,
    pub vector_load_latency: u32,
    pub wide_load_latency: u32,
    pub forwarding_latency: u32,
    pub failed_forwarding_latency: u32,
    pub vector_forwarding_latency: u32,
    pub forwarding_interval: u32,
    pub failed_forwarding_interval: u32,
    pub memory_renaming: u32,
    pub renames_bytes: u32,
    pub renames_indexed: u32,
    pub renames_updates: u32,
    pub renames_by_prediction: u32,
    pub immediate_folding: u32,
    pub adder_bypass: u32,
    pub macro_ops: u32,
    pub branch_fusion: u32,
    pub indexed_fusion: u32,
    pub integer_move_elimination: u32,
    pub vector_move_elimination: u32,
    pub return_window: u32,
    pub return_stall: u32,
}

impl Mechanisms {
    pub fn figures(&mut self) -> Vec<(&'static str, &mut u32)> {
        let decoders = &mut self.decoders;
        vec![
            ("decoders", &mut decoders.count),
            ("decode-uops", &mut decoders.decode_uops),
            ("fetch-bytes", &mut decoders.fetch_bytes),
            ("predecode-width", &mut decoders.predecode_width),
            ("prefix-stall", &mut decoders.prefix_stall),
            ("instruction-queue", &mut decoders.instruction_queue),
            ("last-decoder-fuses", &mut decoders.last_decoder_fuses),
            ("microcode-stall", &mut decoders.microcode_stall),
            ("uop-queue", &mut decoders.uop_queue),
            ("uop-cache-width", &mut decoders.cache_width),
            ("cached-repeats", &mut decoders.cached_repeats),
            ("jump-erratum", &mut decoders.jump_erratum),
            ("load-latency", &mut self.load_latency),
            ("chase-latency", &mut self.chase_latency),
            ("vector-load-latency", &mut self.vector_load_latency),
            ("wide-load-latency", &mut self.wide_load_latency),
            ("complex-address-delay", &mut self.complex_address_delay),
            ("commit-bytes", &mut self.commit_bytes),
            ("narrow-store-interval", &mut self.narrow_store_interval),
            ("forwarding-latency", &mut self.forwarding_latency),
            ("failed-forwarding-latency", &mut self.failed_forwarding_latency),
            ("vector-forwarding-latency", &mut self.vector_forwarding_latency),
            ("forwarding-interval", &mut self.forwarding_interval),
            ("failed-forwarding-interval", &mut self.failed_forwarding_interval),
            ("memory-renaming", &mut self.memory_renaming),
            ("renames-bytes", &mut self.renames_bytes),
            ("renames-indexed", &mut self.renames_indexed),
            ("renames-updates", &mut self.renames_updates),
            ("renames-by-prediction", &mut self.renames_by_prediction),
            ("immediate-folding", &mut self.immediate_folding),
            ("adder-bypass", &mut self.adder_bypass),
            ("macro-ops", &mut self.macro_ops),
            ("branch-fusion", &mut self.branch_fusion),
            ("indexed-fusion", &mut self.indexed_fusion),
            ("integer-move-elimination", &mut self.integer_move_elimination),
            ("vector-move-elimination", &mut self.vector_move_elimination),
            ("return-window", &mut self.return_window),
            ("return-stall", &mut self.return_stall),
        ]
    }

    pub fn ports(&mut self) -> Vec<(&'static str, &mut Option<u8>)> {
        vec![
            ("load-ports", &mut self.load_ports),
            ("store-address-ports", &mut self.store_address_ports),
            ("simple-store-address-ports", &mut self.simple_store_address_ports),
            ("store-data-ports", &mut self.store_data_ports),
            ("integer-ports", &mut self.integer_ports),
            ("branch-ports", &mut self.branch_ports),
            ("taken-branch-ports", &mut self.taken_branch_ports),
        ]
    }

    /// Unlike the ports, each of these may be left out.
    pub fn units(&mut self) -> Vec<(&'static str, &mut Option<u8>)> {
        vec![
            ("store-commit", &mut self.store_commit),
            ("load-bank", &mut self.load_bank),
            ("vector-load-unit", &mut self.vector_load_unit),
            ("vector-store-unit", &mut self.vector_store_unit),
            ("cache-unit", &mut self.cache_unit),
            ("jump-unit", &mut self.jump_unit),
        ]
    }

    pub fn any(&self) -> bool {
        *self != Mechanisms::default()
    }

    pub fn splits(&self) -> bool {
        self.load_ports.is_some()
    }

    /// Refuses settings that mean nothing, or under which the pipeline would never move.
    pub(super) fn check(&mut self, in_order: bool) -> Result<(), String> {
        let front = &self.decoders;
        let moves = front.fetch_bytes > 0
            && front.cache_width > 0
            && (1..=front.instruction_queue).contains(&front.predecode_width)
            && (1..=front.uop_queue).contains(&front.decode_uops);
        if front.count > 0 && !(moves && self.splits()) {
            return Err(
                "`decoders` needs `load-ports`, `fetch-bytes`, `uop-cache-width`, a `predecode-width` that fits \
                        the `instruction-queue`, and `decode-uops` that fit the `uop-queue`"
                    .into(),
            );
        }
        if self.splits() && in_order {
            return Err("`load-ports` is for a processor with a `reorder-buffer`".into());
        }
        let splits = self.splits();
        let odd = self.ports().into_iter().find(|(_, ports)| ports.is_some() != splits);
        odd.map_or(Ok(()), |(keyword, _)| Err(format!("`load-ports` and `{keyword}` come together")))
    }
}
