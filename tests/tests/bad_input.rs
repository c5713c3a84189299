//! Bad input: exit 2, one line that names the file and the cause, and nothing lost.

use padfn_tests::{MACHINE, Scratch, with_object};

#[track_caller]
fn is_refused(scratch: &Scratch, bytes: &[u8], cause: &str) {
    scratch.write("bad.o", bytes);
    for command in ["bad.o -o out.o", "bad.o --in-place", "verify bad.o in.o", "verify in.o bad.o"] {
        scratch.fails(&format!("padfn {command}"), &format!("bad.o: {cause}"));
    }
}

fn with_bytes(file: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    [&file[..at], bytes, &file[at + bytes.len()..]].concat()
}

#[test]
fn a_file_that_is_no_object() {
    let scratch = with_object();
    for bytes in [&b""[..], b"int main() {}\n", b"/* GNU ld script */\nGROUP ( libc.so.6 )\n", &[0; 4096], b"\x7fEL"] {
        is_refused(&scratch, bytes, "not an object file");
    }
}

#[test]
fn another_architecture() {
    let scratch = with_object();
    let object = scratch.read("in.o");
    is_refused(&scratch, &with_bytes(&object, 18, &[183, 0]), "built for another architecture (EM_AARCH64)");
    let big_endian = with_bytes(&with_bytes(&object, 5, &[2]), 18, &[0, 21]);
    is_refused(&scratch, &big_endian, "built for another architecture (EM_PPC64)");
}

#[test]
fn a_truncated_file() {
    let scratch = with_object();
    scratch.ok("ar rcs in.a in.o");
    for file in ["in.o", "in.a"].map(|name| scratch.read(name)) {
        for length in [10, 40, 70, 2000, file.len() / 2, file.len() - 2] {
            is_refused(&scratch, &file[..length], "damaged file");
        }
    }
}

#[test]
fn a_damaged_header_or_table() {
    let scratch = with_object();
    let object = scratch.read("in.o");
    let headers = u64::from_le_bytes(object[40..48].try_into().unwrap()) as usize;
    let field = |section: usize, at: usize| headers + 64 * section + at;
    let relocations = u64::from_le_bytes(object[field(2, 24)..][..8].try_into().unwrap()) as usize;
    for (at, bytes, cause) in [
        (47, &[0x7f][..], ""),
        (field(1, 28), &[1], "section .text lies past the end of the file"),
        (field(1, 39), &[0x7f], "the sections hold more bytes than the file"),
        (field(1, 48), &[3], "section .text has the alignment 3"),
        (field(2, 44), &[200], "a relocation table applies to section 200"),
        (relocations + 2, &[1], "relocation 0 lies outside section .text"),
        (relocations + 14, &[1], "relocation 0 of .text names a symbol that does not exist"),
    ] {
        is_refused(&scratch, &with_bytes(&object, at, bytes), &format!("damaged file: {cause}"));
    }
}

#[test]
fn damaged_metadata_is_named() {
    for section in [".eh_frame", ".debug_info", ".debug_line", ".debug_aranges", ".debug_loclists"] {
        let scratch = Scratch::default();
        scratch.write("in.s", format!(".type f, @function; f: ret; .section {section}; .long 1000, 5\n"));
        scratch.ok("as in.s -o bad.o");
        scratch.fails("padfn bad.o -o out.o", &format!("bad.o: damaged file: {section}"));
    }
}

#[test]
#[ignore = "needs MinGW"]
fn the_reserved_directory_of_an_image_is_ignored() {
    let scratch = Scratch::default();
    scratch.ok(&format!("x86_64-w64-mingw32-gcc -O2 -s {MACHINE} -o in.exe"));
    let image = scratch.read("in.exe");
    let directories = u32::from_le_bytes(image[60..64].try_into().unwrap()) as usize + 136;
    scratch.write("odd.exe", with_bytes(&image, directories + 15 * 8, &[1]));
    scratch.ok("padfn odd.exe -o out.exe; padfn verify odd.exe out.exe");
}

#[test]
fn a_payload_behind_the_last_section() {
    let scratch = with_object();
    scratch.ok("echo '~Module signature appended~' >> in.o");
    scratch.fails("padfn in.o -o out.o", "in.o: data follows the last section");
}

#[test]
fn a_compressed_section_that_claims_too_much() {
    let scratch = Scratch::default();
    scratch.write("in.s", ".section .zdebug_info; .ascii \"ZLIB\"; .byte 0, 0, 1, 0, 0, 0, 0, 0, 0x78, 0x9c\n");
    scratch.ok("as in.s -o bad.o");
    scratch.fails("padfn bad.o -o out.o", "bad.o: the compressed sections unpack to more than the limit");
}

#[test]
fn compressed_code() {
    let scratch = Scratch::default();
    scratch.write("in.s", ".section .packed, \"0x806\"; .quad 2, 1 << 29, 1\n");
    scratch.ok("as in.s -o bad.o");
    scratch.fails("padfn bad.o -o out.o", "bad.o: damaged file: section .packed: it is compressed");
}

#[test]
fn many_sections_cannot_each_ask_for_megabytes_of_fill() {
    let scratch = Scratch::default();
    let section = |nth| {
        format!(
            ".section .text.{nth}, \"ax\"; .type f{nth}, @function; f{nth}: ret; .type d{nth}, @object; d{nth}: .long 1\n"
        )
    };
    scratch.write("in.s", (0..80).map(section).collect::<String>());
    scratch.ok("as in.s -o in.o");
    let mut object = scratch.read("in.o");
    let headers = u64::from_le_bytes(object[40..48].try_into().unwrap()) as usize;
    for header in object[headers..].chunks_mut(64).skip(4).take(80) {
        header[48..52].copy_from_slice(&(32_u32 << 20).to_le_bytes());
    }
    scratch.write("in.o", object);
    scratch.says("ulimit -v 2000000; padfn in.o -o /dev/null", 0, "78 field-overflow");
}

#[test]
fn a_missing_or_wrong_path() {
    let scratch = with_object();
    scratch.ok("mkdir folder");
    scratch.fails("padfn absent.o -o out.o", "absent.o: No such file or directory");
    scratch.fails("padfn folder -o out.o", "folder: Is a directory");
    scratch.fails("padfn in.o -o folder", "folder: Is a directory");
    scratch.fails("padfn in.o -o absent/out.o", "absent/out.o: No such file or directory");
    scratch.fails("padfn in.o --out-dir out.o/new", "out.o/new: Not a directory");
    scratch.fails("padfn verify in.o absent.o", "absent.o: No such file or directory");
}

#[test]
fn one_bad_input_does_not_stop_the_others() {
    let scratch = with_object();
    scratch.says("padfn absent.o in.o --out-dir new", 2, "absent.o");
    scratch.ok("padfn in.o -o out.o; cmp out.o new/in.o");
}

/// Each of these would take minutes or gigabytes, were it not for a limit or for work that grows in proportion.
#[test]
fn small_text_cannot_ask_for_great_work() {
    let scratch = Scratch::default();
    let mca = "ulimit -t 5; padfn mca -mcpu=atom";
    for level in 0..40 {
        scratch.write(&format!("{level}.s"), format!(".include \"{}.s\"\n", level + 1).repeat(2));
    }
    scratch.write("40.s", "nop\n");
    scratch.fails(&format!("{mca} 0.s"), "past the limit of 2000 includes");
    scratch.fails(&format!("{mca} 40.s -iterations=4000000000 -skip-ahead=false"), "at most 1073741824 iterations");
    scratch.write("long.s", format!("{}nop {}\n", "a:".repeat(200_000), "@ ".repeat(200_000)));
    scratch.ok(&format!("{mca} long.s"));
}

/// Thousands of entries that all lead to one long table.
#[test]
fn shared_tables_cannot_ask_for_great_work() {
    let scratch = Scratch::default();
    let run = |source: &str| {
        scratch.write("in.s", format!(".type f, @function\nf: nop; ret\n.size f, 2\n{source}\n"));
        scratch.ok("as in.s -o in.o");
        "ulimit -v 1000000 -t 5; padfn -j 1 in.o -o out.o"
    };
    let call_sites = "
        .rept 8000; .cfi_startproc; .cfi_lsda 0x1b, table; ret; .cfi_endproc; .endr
        .section .gcc_except_table, \"a\"
        table: .byte 0xff, 0xff, 1; .uleb128 4 * 8000; .rept 8000; .byte 0, 1, 1, 0; .endr";
    scratch.fails(run(call_sites), "share their tables past the limit");
    let ranges = "
        .section .debug_abbrev; .byte 1, 0x11, 1, 0x11, 1, 0, 0, 2, 0x0b, 0, 0x55, 0x17, 0, 0, 0
        .section .debug_info; .long 2f - 1f; 1: .short 4; .long 0; .byte 8, 1; .quad f
        at = 0; .rept 8000; .byte 2; .long list + at; at = at + 16; .endr; .byte 0; 2:
        .section .debug_ranges; list: .rept 8000; .quad 0, 2; .endr; .quad 0, 0";
    scratch.says(run(ranges), 0, "[debug-info]");
    let abbreviations = "
        .section .debug_abbrev; code = 1; .rept 8000; .uleb128 code; .byte 0x11, 0, 0, 0; code = code + 1; .endr; .byte 0
        .section .debug_info; .rept 8000; .long 8; .short 4; .long 0; .byte 8, 1; .endr";
    scratch.ok(run(abbreviations));
}
