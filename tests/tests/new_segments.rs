//! Sections that are added to linked files, judged by running them, and again after other tools have edited the file.

use object::{Object as _, ObjectSection, ObjectSymbol};
use padfn_binfmt::{Object, Program};
use padfn_rewrite::extension::{
    CannotExtend, Cie, Extension, Fde, NewSection, Personality, SectionKind, UnwindEntries,
};
use padfn_tests::Scratch;

const SOURCES: &str = "$ROOT/tests/segments";
const KINDS: [&str; 5] = ["-pie", "-no-pie", "-static", "-static-pie", "-shared"];
const PATCHELF: &str = "patchelf --set-rpath /opt/app/lib file";
const TOOLS: [&str; 6] = ["strip file", "llvm-strip-22 file", "eu-strip file", "objcopy file", "dwz file", PATCHELF];
/// How far into the added function its landing pad is.
const LANDING_PAD: u8 = 52;
const FUNCTION_SIZE: u64 = 64;

/// Builds `file` from host.c, and `app`, which is that file or loads it. False if the linker cannot make this kind.
fn build(scratch: &Scratch, flags: &str, kind: &str) -> bool {
    let width = if flags.contains("-m32") { "-m32" } else { "" };
    let link = match kind {
        "-shared" => format!("gcc {flags} -shared host.o -o file; gcc {width} main.o ./file -o app"),
        _ => format!("gcc {flags} {kind} host.o main.o -o file; ln -sf file app"),
    };
    scratch.ok(&format!("test -e host.o || gcc {width} -g -fPIC -c {SOURCES}/host.c {SOURCES}/main.c"));
    scratch.run(&format!("rm -f app; {link}; ./app")).status == Some(0)
}

fn symbol(scratch: &Scratch, file: &str, name: &str) -> u64 {
    object::File::parse(&*scratch.read(file)).unwrap().symbol_by_name(name).expect(name).address()
}

/// The function that host.c describes, for the addresses of its code and its three numbers.
fn function(bitness: u32, [code, constant, variable, zeroed]: [u64; 4]) -> Vec<u8> {
    // Make a frame and call the callback. i386 then learns its own address, in `ecx`.
    let (mut bytes, leave): (Vec<u8>, &[u8]) = match bitness {
        64 => (vec![0x48, 0x83, 0xec, 8, 0xff, 0xd7], &[0x48, 0x83, 0xc4, 8, 0xc3]),
        _ => (vec![0x90, 0x83, 0xec, 12, 0xff, 0x54, 0x24, 16, 0xe8, 0, 0, 0, 0, 0x59], &[0x83, 0xc4, 12, 0xc3]),
    };
    let own_address = code + bytes.len() as u64 - 1;
    let [increment, load, add] = [0xff, 0x8b, 0x03];
    for (opcode, target) in
        [(increment, variable), (increment, zeroed), (load, constant), (add, variable), (add, zeroed)]
    {
        let (modrm, base) = if bitness == 64 { (0x05, code + bytes.len() as u64 + 6) } else { (0x81, own_address) };
        bytes.extend([opcode, modrm].into_iter().chain((target.wrapping_sub(base) as u32).to_le_bytes()));
    }
    bytes.extend(leave);
    bytes.resize(LANDING_PAD.into(), 0xcc);
    bytes.extend([0x83, 0xc8, 0xff].iter().chain(leave));
    bytes.resize(FUNCTION_SIZE as usize, 0xcc);
    bytes
}

/// Adds `count` such functions to `file`, and gives the distance of the last from the anchor. `linked` has the symbols.
fn extend(scratch: &Scratch, count: u64) -> Result<i64, CannotExtend> {
    let input = scratch.read("file");
    let object = Object::read(&input).unwrap();
    let (program, bitness) = (Program::lift(&object).unwrap(), object.bitness());
    let sections = [
        NewSection { name: ".padfn.text", kind: SectionKind::Code, size: count * FUNCTION_SIZE, align: 64 },
        NewSection { name: ".padfn.rodata", kind: SectionKind::ReadOnly, size: 5, align: 4 },
        NewSection { name: ".padfn.data", kind: SectionKind::Writable, size: 4, align: 4 },
        NewSection { name: ".padfn.bss", kind: SectionKind::Zeroed, size: 10_000, align: 32 },
    ];
    let personality = Some(Personality::Direct(symbol(scratch, "linked", "personality")));
    let entries = |code: u64, lsda: u64| {
        // Behind the first four bytes, the frame takes 16.
        let instructions = vec![0x44, 0x0e, 16];
        let fde = |nth| {
            let start = code + nth * FUNCTION_SIZE;
            Fde { code: start..start + FUNCTION_SIZE, lsda: Some(lsda), instructions: instructions.clone() }
        };
        UnwindEntries { groups: vec![(Cie { personality, ..Cie::at_entry(bitness) }, (0..count).map(fde).collect())] }
    };
    let extension = Extension::reserve(program.lifted(), &sections, &entries(0, 0))?;
    let [code, constant, variable, zeroed] = [0, 1, 2, 3].map(|nth| extension.address(nth));
    let starts = (0..count).map(|nth| code + nth * FUNCTION_SIZE);
    let functions = starts.flat_map(|start| function(bitness, [start, constant, variable, zeroed + 9_996])).collect();
    let contents = vec![functions, vec![100, 0, 0, 0, LANDING_PAD], vec![20, 0, 0, 0], Vec::new()];
    scratch.write("file", extension.write(contents, &entries(code, constant + 4)).unwrap());
    Ok((code + (count - 1) * FUNCTION_SIZE - symbol(scratch, "linked", "anchor")) as i64)
}

#[track_caller]
fn assert_build_id_in_first_page(scratch: &Scratch) {
    let (linked, file) = (scratch.read("linked"), scratch.read("file"));
    let id = object::File::parse(&*linked).unwrap().build_id().unwrap().unwrap();
    let id: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (offset, size) =
        object::File::parse(&*file).unwrap().section_by_name(".note.gnu.build-id").unwrap().file_range().unwrap();
    assert!(offset + size <= 4096);
    assert_eq!(scratch.ok("readelf -n file").matches(&id).count(), 1);
}

#[test]
fn new_code_and_data_run_and_unwind_in_every_kind_of_file() {
    let scratch = Scratch::default();
    for flags in
        ["", "-Wl,-z,noseparate-code,-z,max-page-size=0x200000", "-Wl,-q,--hash-style=both,-z,pack-relative-relocs"]
    {
        for kind in KINDS {
            assert!(build(&scratch, flags, kind), "{flags} {kind}");
            scratch.ok("cp file linked");
            let (first, second) = (extend(&scratch, 1).expect(kind), extend(&scratch, 3).expect(kind));
            assert_build_id_in_first_page(&scratch);
            scratch.ok(&format!("./app {first} {second}; strip file 2> said; test ! -s said; ./app {first} {second}"));
            assert_build_id_in_first_page(&scratch);
            let segments = scratch.ok("readelf -lW file");
            assert!(!segments.contains("RWE") && segments.contains("GNU_RELRO"), "{segments}");
        }
    }
}

#[test]
fn the_zero_that_newer_versions_of_patchelf_append_is_no_payload() {
    let scratch = Scratch::default();
    assert!(build(&scratch, "", "-pie"));
    scratch.ok("cp file linked; printf x >> file");
    assert_eq!(extend(&scratch, 1), Err(CannotExtend::Trailer));
    scratch.ok("cp linked file; printf '\\0' >> file");
    let distance = extend(&scratch, 1).unwrap();
    scratch.ok(&format!("./app {distance}"));
}

#[test]
fn megabytes_of_code_get_their_unwind_entries() {
    let scratch = Scratch::default();
    assert!(build(&scratch, "", "-pie"));
    scratch.ok("cp file linked");
    let distance = extend(&scratch, 40_000).unwrap();
    scratch.ok(&format!("./app {distance}"));
}

/// Each tool edits the file before or after padfn, and each pair of tools after it, unless the linker's own output does not
/// survive that.
fn survives_the_tools(flags: &str) {
    let scratch = Scratch::default();
    scratch.ok("ln -s $(command -v ld.lld-22) ld.lld");
    let mut kinds = 0;
    for kind in KINDS.into_iter().filter(|kind| build(&scratch, &format!("-B. {flags}"), kind)) {
        kinds += 1;
        scratch.ok("cp file linked");
        let tools: Vec<_> = TOOLS.into_iter().filter(|&tool| tool != PATCHELF || !kind.contains("static")).collect();
        let works = |script: &str| scratch.run(script).status == Some(0);
        for tool in tools.iter().filter(|tool| works(&format!("cp linked file; {tool}; ./app"))) {
            let distance = extend(&scratch, 1).unwrap_or_else(|cause| panic!("{kind} {tool}: {cause}"));
            assert!(works(&format!("./app {distance}")), "{kind}: {tool}; padfn");
            if !works(&format!("strip file; ./app {distance}")) {
                assert!(!works(&format!("cp linked file; {tool}; strip file; ./app")), "{kind}: {tool}; padfn; strip");
            }
        }
        scratch.ok("cp linked file");
        let distance = extend(&scratch, 1).unwrap_or_else(|cause| panic!("{kind}: {cause}"));
        assert_build_id_in_first_page(&scratch);
        scratch.ok(&format!("./app {distance}; cp file extended"));
        for (first, second) in tools.iter().flat_map(|first| tools.iter().map(move |second| (first, second))) {
            if !works(&format!("cp extended file; {first}; ./app {distance}; {second}; ./app {distance}")) {
                let control = format!("cp linked file; {first}; ./app; {second}; ./app");
                assert!(!works(&control), "{kind}: padfn; {first}; {second}");
            }
        }
    }
    // gold makes no static PIE, and lld none that runs on i386.
    assert!(kinds >= KINDS.len() - 1);
}

macro_rules! linkers {
    ($($name:ident: $flags:literal),*) => {$(
        #[test]
        #[ignore = "needs LLVM, mold, elfutils, patchelf, dwz and 32-bit libraries"]
        fn $name() {
            survives_the_tools($flags);
        }
    )*};
}

linkers! {
    tools_after_bfd: "-fuse-ld=bfd", tools_after_bfd_i386: "-fuse-ld=bfd -m32",
    tools_after_gold: "-fuse-ld=gold", tools_after_gold_i386: "-fuse-ld=gold -m32",
    tools_after_lld: "-fuse-ld=lld", tools_after_lld_i386: "-fuse-ld=lld -m32",
    tools_after_mold: "-fuse-ld=mold", tools_after_mold_i386: "-fuse-ld=mold -m32"
}

#[test]
#[ignore = "needs gdb"]
fn gdb_unwinds_through_new_code() {
    let scratch = Scratch::default();
    for kind in ["-pie", "-static"] {
        assert!(build(&scratch, "", kind));
        scratch.ok("cp file linked");
        let distance = extend(&scratch, 1).unwrap();
        let trace = scratch.ok(&format!("gdb -q -batch -ex 'break throw' -ex run -ex bt --args ./app {distance}"));
        let callers: Vec<_> = trace.lines().filter(|line| line.starts_with('#')).collect();
        assert!(callers.len() == 4 && callers[2].contains(" check ") && callers[3].contains(" main "), "{trace}");
    }
}

#[test]
fn the_dynamic_loader_takes_a_segment_and_needs_no_zeros_from_the_kernel() {
    let scratch = Scratch::default();
    let input = std::fs::read("/lib64/ld-linux-x86-64.so.2").unwrap();
    let object = Object::read(&input).unwrap();
    let program = Program::lift(&object).unwrap();
    let section = NewSection { name: ".padfn.text", kind: SectionKind::Code, size: 1, align: 1 };
    let extension = Extension::reserve(program.lifted(), &[section], &UnwindEntries::default()).unwrap();
    scratch.write("ld.so", extension.write(vec![vec![0xc3]], &UnwindEntries::default()).unwrap());
    scratch.ok("echo 'int main(void) { return 0; }' | gcc -xc - -Wl,-dynamic-linker=./ld.so -o app
        chmod +x ld.so; ./app; strip ld.so; ./app
        readelf -lW ld.so | awk '$1 == \"LOAD\" && $5 != $6 { exit 1 }'");
}

#[test]
fn verify_objects_to_damage_in_each_program_header() {
    let scratch = Scratch::default();
    for kind in ["-pie", "-no-pie"] {
        assert!(build(&scratch, "", kind));
        scratch.ok("cp file linked");
        extend(&scratch, 1).unwrap();
        let (input, sound) = (scratch.read("linked"), scratch.read("file"));
        let input = Object::read(&input).unwrap();
        let passes = |bytes: &[u8]| {
            Object::read(bytes)
                .is_ok_and(|output| padfn_binfmt::verify((&input, &[]), (&output, &[])).unwrap().is_none())
        };
        assert!(passes(&sound));
        // The type, the flags, the offset and the address.
        for at in (0..usize::from(sound[0x38])).flat_map(|nth| [0, 4, 8, 16].map(|field| 0x40 + 56 * nth + field)) {
            let mut damaged = sound.clone();
            damaged[at] ^= 1;
            assert!(!passes(&damaged), "{kind} {at:#x}");
        }
    }
}

/// Functions with no fill between them, whose stubs need a new section.
fn getters() -> String {
    (10..200).map(|nth| format!("int get{nth}(int *p) {{ return p[{nth} + 40] + p[{nth}]; }}\n")).collect()
}

#[test]
fn bytes_that_the_program_reads_stay_behind_the_headers() {
    let own_note = r#"__attribute__((section(".note.version"), aligned(4))) static const struct {
        unsigned sizes[3]; char name[4], text[4]; } note = { { 4, 4, 1 }, "OWNER", "1.2" };"#;
    let interpreter =
        r#"__attribute__((section(".interp"))) static const char name[] = "/lib64/ld-linux-x86-64.so.2";"#;
    let cases = [
        (own_note.replace("OWNER", "app") + "const char *text(void) { return note.text; }", "1.2"),
        (own_note.replace("OWNER", "FDO") + "const char *text(void) { return note.text; }", "1.2"),
        (own_note.replace("OWNER", "FDO") + "const char *p = note.text; const char *text(void) { return p; }", "1.2"),
        (interpreter.to_owned() + "const char *text(void) { return name + 7; }", "ld-linux-x86-64.so.2"),
    ];
    let scratch = Scratch::default();
    scratch.write("main.c", "int puts(const char *); const char *text(void); int main(void) { puts(text()); }");
    scratch.write("getters.c", getters());
    scratch.ok("gcc -Os -fPIC -c getters.c main.c");
    for (source, text) in cases {
        scratch.write("text.c", &source);
        for model in ["small", "large"] {
            let printed = scratch.ok(&format!(
                "gcc -Os -fPIC -mcmodel={model} -shared getters.o text.c -o lib.so; gcc main.o ./lib.so -o app
                padfn --in-place lib.so; ./app"
            ));
            assert_eq!(printed.trim(), text, "{source}");
        }
    }
    // A note of the system's that nothing refers to gives way.
    scratch.write("text.c", "const char *text(void) { return \"none\"; }");
    scratch.ok("gcc -fPIC -shared getters.o text.c -o lib.so; padfn --in-place lib.so; readelf -SW lib.so | grep ' .padfn '; ./app");
    // With a fixed address nothing has to give way.
    scratch.write("text.c", own_note.replace("OWNER", "app") + "const char *text(void) { return note.text; }");
    let printed = scratch
        .ok("gcc -Os -no-pie main.o getters.o text.c -o app; padfn --strict --only 'get*' --in-place app
        readelf -SW app | grep ' .padfn ' > found; strip app; ./app");
    assert_eq!(printed, "1.2\n");
}

#[test]
fn an_unwind_table_that_the_loader_relocates_is_not_copied() {
    let scratch = Scratch::default();
    let catcher = "int catcher(void (*call)()) { try { call(); } catch (int n) { return n; } return 0; }";
    scratch.write("lib.cc", getters() + catcher);
    scratch.write("main.cc", "int catcher(void (*)()); int main() { return catcher([] { throw 42; }) != 42; }");
    scratch.ok("g++ -mcmodel=large -fno-pic -Os -shared lib.cc -o lib.so; g++ main.cc ./lib.so -o app
        padfn --in-place lib.so; ./app");
}

#[test]
fn a_padded_file_takes_a_second_section_of_stubs() {
    let scratch = Scratch::default();
    scratch.write(
        "main.c",
        getters() + "int data[400] = { [199] = 1 }; int main(void) { return get199(data) - get99(data) - 1; }",
    );
    for kind in ["-pie", "-no-pie"] {
        scratch.ok(&format!(
            "gcc -Os -fno-inline {kind} main.c -o in; padfn --strict --only 'get1*' in -o once
            padfn --strict --only 'get*' once -o twice; padfn verify once twice; padfn audit --only 'get*' twice
            readelf -SW twice | grep ' .padfn.2 '; ./twice; strip twice; ./twice"
        ));
    }
}

#[test]
#[ignore = "needs MinGW and Wine"]
fn a_windows_program_has_no_hole_between_its_sections_once_it_is_stripped() {
    let scratch = Scratch::default();
    scratch.write(
        "main.c",
        getters() + "int data[400] = { [199] = 1 }; int main(void) { return get199(data) - get99(data) - 1; }",
    );
    scratch.ok(
        "x86_64-w64-mingw32-gcc -g -Os -fno-inline main.c -o in.exe; padfn --only 'get*' in.exe -o out.exe
        padfn verify in.exe out.exe; x86_64-w64-mingw32-strip out.exe -o stripped.exe; wine out.exe; wine stripped.exe",
    );
    for name in ["out.exe", "stripped.exe"] {
        let bytes = scratch.read(name);
        let image = object::File::parse(&*bytes).unwrap();
        let sections: Vec<_> = image.sections().collect();
        assert!(image.section_by_name(".padfn").is_some());
        assert!(
            sections.is_sorted_by(|one, next| (one.address() + one.size()).next_multiple_of(4096) == next.address())
        );
    }
    let address = symbol(&scratch, "in.exe", "get99");
    let line = |file: &str| scratch.ok(&format!("x86_64-w64-mingw32-addr2line -sfe {file} {address:#x}"));
    assert_eq!(line("out.exe"), "get99\nmain.c:90\n");
    let kinds = |file: &str| scratch.ok(&format!("x86_64-w64-mingw32-nm -p {file} | cut -c18-"));
    assert_eq!(kinds("in.exe"), kinds("out.exe"));
}

#[test]
#[ignore = "needs LLVM"]
fn an_image_that_holds_arm64_code_is_refused() {
    let scratch = Scratch::default();
    scratch.write("in.c", "int same(int x) { return x; }");
    // A load configuration, with no more than its size and the pointer to the hybrid metadata.
    scratch.write(
        "config.s",
        ".section .rdata,\"dr\"; .globl _load_config_used; .p2align 3
        _load_config_used: .long 0x140; .fill 0xc4, 1, 0; .quad metadata; .fill 0x70, 1, 0
        metadata: .long 2; .fill 0x70, 1, 0"
            .replace(';', "\n"),
    );
    scratch.ok("clang-22 --target=arm64ec-pc-windows-msvc -O2 -c in.c config.s");
    let inputs = [
        "/machine:arm64ec",
        "/machine:arm64x",
        "/machine:arm64ec config.o /merge:.hexpthk=.text /merge:.a64xrm=.rdata",
    ];
    for flags in inputs {
        scratch.ok(&format!("lld-link-22 {flags} /dll /noentry /export:same /force:unresolved in.o /out:in.dll"));
        scratch.fails("padfn in.dll -o out.o", "another architecture (ARM64");
    }
}
