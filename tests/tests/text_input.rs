//! However a text file was saved, and whatever bytes its path has, the result is that of a clean file.

use padfn_tests::Scratch;

/// Each kind of text file, and a command that reads it as `$FILE`.
const READERS: [(&str, &str); 7] = [
    ("kernel.s", "mca -mcpu=haswell \"$FILE\""),
    ("remarks.yaml", "opt-report \"$FILE\""),
    ("profile", "audit in.o --profile \"$FILE\""),
    ("names", "audit in.o --only \"@$FILE\""),
    ("my.model", "mca --model-file \"$FILE\" kernel.s"),
    ("arguments", "audit \"@$FILE\""),
    ("baseline.json", "audit in.o --baseline \"$FILE\""),
];

/// In bash's spelling: a space, an accent, and a byte that is not UTF-8.
const ODD: &str = "$'a caf\\xc3\\xa9 \\xff'";

fn samples() -> Scratch {
    let scratch = Scratch::default();
    scratch
        .write("kernel.s", "# LLVM-MCA-BEGIN one\nagain:\naddl $1, %ebx # note\nimul %rax, %rax\n# LLVM-MCA-END one\n");
    scratch.write("profile", "slow 900\nzero 500\n");
    scratch.write("names", "# a note\nslow\nz*o\n");
    scratch.write("my.model", "padfn-model 1\nbase haswell # note\nname mine\ntiming latency=9\nforms Imul_r64*:reg\n");
    scratch.write("arguments", "in.o\n--only\n'zero'\n");
    scratch.ok("cp \"$ROOT\"/tests/inspect/short.c .; gcc -O2 -g -c short.c -o in.o
                padfn in.o -o out.o --remarks remarks.yaml; padfn audit in.o --format json > baseline.json || [ $? = 1 ]");
    scratch
}

/// The exit status and the output of a reader.
fn read(scratch: &Scratch, file: &str, command: &str) -> (Option<i32>, String) {
    let ran = scratch.run(&format!("FILE={file}; padfn {command}"));
    assert!(ran.stderr.is_empty() && !ran.stdout.is_empty(), "{file}: {command}: {ran:?}");
    (ran.status, ran.stdout)
}

fn ways_to_save(text: &str) -> [(&'static str, Vec<u8>); 7] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("a byte-order mark", format!("\u{feff}{text}").into()),
        ("blank lines", format!("\n{}", text.replace('\n', " \n\n  \n")).into()),
        ("no final newline", text.trim_end().into()),
        ("UTF-16LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", windows.trim_end().encode_utf16().flat_map(u16::to_be_bytes).collect()),
    ]
}

#[test]
fn text_reads_alike_however_it_was_saved() {
    let scratch = samples();
    for (file, command) in READERS {
        let clean = read(&scratch, file, command);
        for (way, bytes) in ways_to_save(&String::from_utf8(scratch.read(file)).unwrap()) {
            scratch.write("saved", bytes);
            assert_eq!(read(&scratch, "saved", command), clean, "{file} with {way}");
        }
    }
}

#[test]
fn text_is_read_from_any_path() {
    let scratch = samples();
    for (file, command) in READERS {
        scratch.ok(&format!("cp {file} {ODD}"));
        assert_eq!(read(&scratch, ODD, command), read(&scratch, file, command), "{file}");
    }
    scratch
        .ok(&format!("cp in.o {ODD}; echo \\'{ODD}\\' -o listed.o > arguments; padfn @arguments; cmp listed.o out.o"));
}

#[test]
fn each_command_reads_and_writes_at_any_path() {
    let scratch = samples();
    scratch.ok(&format!(
        "mkdir {ODD}; cp short.c {ODD}/{ODD}.c; cp out.o wanted.o; cd {ODD}; it=$PWD/{ODD}; cp ../in.o \"$it.o\"
         padfn \"$it.o\" -o \"$it.out\" --remarks \"$it.yaml\" --report \"$it.html\" --stats; cmp \"$it.out\" ../wanted.o
         padfn \"$it.o\" --out-dir \"$it\"; cmp \"$it\"/*.o ../wanted.o
         padfn verify \"$it.o\" \"$it.out\"
         for format in text json sarif; do padfn audit \"$it\" --format $format --report \"$it.$format\"; done
         for format in text json csv; do padfn counters --diff \"$it.o\" \"$it\" --format $format | grep -a zero; done
         padfn cfg \"$it.o\" --format dot | grep -a zero
         padfn mca -mcpu=atom \"$it.o\" -o \"$it.txt\" --report \"$it.htm\"; grep zero \"$it.txt\"
         padfn opt-report \"$PWD\" -r \"$PWD/..\" -o \"$it.lst\"; grep 'int zero' \"$it.lst\"
         padfn man --out-dir \"$it\"; test -s \"$it/padfn.1\"
         padfn \"$it.o\" --in-place; cmp \"$it.o\" ../wanted.o
         padfn cc --strict gcc -O2 -g -gsplit-dwarf -c \"$it.c\"; padfn audit \"$it.o\""
    ));
}
