//! `padfn cc`.

use padfn_tests::Scratch;

fn sources() -> Scratch {
    let scratch = Scratch::default();
    scratch.write("main.c", "int zero(void); int one(void) { return 1; } int main(void) { return zero() + 7; }\n");
    scratch.ok("mkdir src out; cp \"$ROOT\"/tests/inspect/short.c src");
    scratch
}

/// Runs a call without padfn and with it. Its outputs have to be those of a rewrite of the plain ones.
#[track_caller]
fn assert_pads(scratch: &Scratch, call: &str, outputs: &[&str]) {
    scratch.ok(call);
    for (nth, output) in outputs.iter().enumerate() {
        scratch.says(&format!("padfn audit './{output}'"), 1, "");
        scratch.ok(&format!("padfn './{output}' -o wanted{nth}"));
    }
    assert_eq!(scratch.says(&format!("padfn cc {call}"), 0, "").stderr, "", "{call}");
    for (nth, output) in outputs.iter().enumerate() {
        scratch.ok(&format!("cmp './{output}' wanted{nth} && rm './{output}'"));
    }
}

#[test]
fn objects_are_found_however_they_are_named() {
    let scratch = sources();
    scratch.write("outer.rsp", "-O2\r\n\r\n-c @inner.rsp\r\n");
    scratch.write("inner.rsp", "src/short.c -o 'out/a b'\\ c.o");
    assert_pads(&scratch, "gcc -O2 -g -c src/short.c main.c -MD", &["short.o", "main.o"]);
    assert_pads(&scratch, "gcc -O2 -c src/short.c -o out/ü.bin", &["out/ü.bin"]);
    assert_pads(&scratch, "env gcc -O2 -oout/x.o -xc -c - < main.c", &["out/x.o"]);
    assert_pads(&scratch, "gcc -O2 -x c -c - < main.c", &["-.o"]);
    assert_pads(&scratch, "gcc @outer.rsp", &["out/a b c.o"]);
}

#[test]
fn a_call_that_compiles_and_links_has_its_program_padded() {
    let scratch = sources();
    assert_pads(&scratch, "gcc -O2 main.c src/short.c", &["a.out"]);
    assert_pads(&scratch, "gcc -O2 -shared -fPIC src/short.c -o out/lib.so", &["out/lib.so"]);
    scratch.says("padfn cc gcc -O2 main.c src/short.c -o program && ./program", 7, "");
    scratch.ok("gcc -O2 -c main.c src/short.c; gcc *.o -o plain; padfn cc gcc *.o -o same; cmp plain same");
    scratch.ok("padfn cc --links gcc *.o -o padded; padfn audit padded");
    scratch.says("padfn cc gcc -O2 -flto -c main.c src/short.c", 0, "main.o: passed through");
    scratch.ok("padfn cc gcc -O2 -flto *.o -o whole; padfn audit whole");
}

#[test]
fn calls_that_make_no_code_touch_nothing() {
    let scratch = sources();
    scratch.ok("gcc -O2 -c main.c; gcc -O2 main.o src/short.c; cp main.c head.h; sha1sum main.o a.out > sums");
    for arguments in [
        "--version",
        "-E main.c",
        "-c -MM main.c",
        "-c -fsyntax-only main.c",
        "-S main.c -o -",
        "-c head.h -o x.gch",
        "-c main.c -o /dev/null",
        "--help",
        "-x c-header -c main.c",
        "main.c -Wl,--version -w 2> /dev/null",
        "-c",
        "main.c -- x",
    ] {
        let (plain, wrapped) =
            (scratch.run(&format!("gcc {arguments}")), scratch.run(&format!("padfn cc gcc {arguments}")));
        assert_eq!(format!("{plain:?}"), format!("{wrapped:?}"));
    }
    scratch.ok("touch -d yesterday a.out; padfn cc true main.c; sha1sum -c sums");
}

#[test]
fn a_link_that_compiles_lto_objects_unasked_is_padded() {
    let scratch = sources();
    scratch.ok("gcc -O2 -flto -fPIC -c src/short.c; gcc-ar rc out/libfull.a short.o; gcc-ar rcT out/libthin.a short.o");
    for inputs in ["short.o", "-Wl,-u,zero -Lout -lfull", "-Wl,--whole-archive,out/libthin.a,--no-whole-archive"] {
        scratch.ok(&format!("gcc -O2 -shared {inputs} -o plain.so; padfn cc gcc -O2 -shared {inputs} -o lib.so"));
        scratch.says(
            "padfn audit lib.so --only zero && echo padded >&2; padfn audit plain.so --only zero",
            1,
            "padded",
        );
    }
}

#[test]
fn an_output_is_found_or_said_to_be_missing() {
    let scratch = sources();
    assert_pads(&scratch, "gcc -O2 -I /c -c main.c", &["main.o"]);
    assert_pads(&scratch, "gcc -O2 -shared -fPIC src/short.c -Wl,-o,b.so", &["b.so"]);
    scratch.write("other-cc", "#!/bin/sh\ngcc -O2 -xc \"$@\"");
    scratch.ok("chmod +x other-cc; cp main.c new.language");
    assert_pads(&scratch, "./other-cc -c new.language", &["new.o"]);
    scratch.write("stray-cc", "#!/bin/sh\ngcc \"$@\" -o elsewhere.o");
    scratch.says(
        "chmod +x stray-cc; padfn cc ./stray-cc -c main.c",
        0,
        "nothing padded: the compiler wrote no file main.o",
    );
    scratch.says("padfn cc --strict ./stray-cc -c main.c", 1, "wrote no file main.o (--strict)");
    scratch.says(
        "padfn cc --strict gcc -nostdlib -static -Wl,--oformat=binary src/short.c",
        1,
        "not an ELF or COFF file",
    );
}

#[test]
fn failures_pass_through() {
    let scratch = sources();
    scratch.write("bad.c", "int f(void) { return nothing; }");
    scratch.says("padfn cc gcc -O2 -c bad.c main.c", 1, "'nothing' undeclared");
    scratch.ok("padfn audit main.o");
    scratch.says("padfn cc sh -c 'exit 42'", 42, "");
    scratch.says("padfn cc sh -c 'kill -TERM $$'", 143, "");
    scratch.says("padfn cc no-such-compiler -c main.c", 127, "cannot run no-such-compiler");
    scratch.write("loop.rsp", "@loop.rsp");
    scratch.says("padfn cc gcc @loop.rsp", 1, "too many @-files");
}

#[test]
fn an_output_that_padfn_rejects_does_not_stay() {
    let scratch = sources();
    scratch.write("broken-cc", "#!/bin/sh\ngcc \"$@\" && truncate -s 100 main.o");
    scratch.says("chmod +x broken-cc; padfn cc ./broken-cc -c main.c", 2, "padfn: main.o: ");
    assert!(!scratch.path("main.o").exists());
    scratch.write("odd.s", ".type f, @function; f: ret; .type g, @function; g: mov %edi, %eax; .byte 6, 255, 255\n");
    scratch.says("padfn cc gcc -c odd.s && test -f odd.o", 0, "left f alone");
    assert_eq!(scratch.says("padfn cc -q gcc -c odd.s", 0, "").stderr, "");
    scratch.says("padfn cc --strict gcc -c odd.s", 1, "(--strict)");
    assert!(!scratch.path("odd.o").exists());
}

#[test]
fn options_go_ahead_of_the_compiler() {
    let scratch = sources();
    let flags = "--passes pad-short,harden-sls --skip zero";
    scratch.ok(&format!("gcc -O2 -c src/short.c; padfn short.o -o wanted {flags}"));
    scratch.ok(&format!("padfn cc {flags} gcc -O2 -c src/short.c; cmp short.o wanted"));
}

#[test]
#[ignore = "needs clang-22, lld-22 and MinGW"]
fn windows_drivers_and_other_targets() {
    let scratch = sources();
    scratch.ok("ln -s \"$(command -v clang-22)\" .bin/clang-cl");
    let utf16 = "\u{feff}/c src/short.c\r\n/Fo\"out/a b\"\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    scratch.write("wide.rsp", utf16.collect::<Vec<_>>());
    assert_pads(&scratch, "clang-cl /O2 /Brepro /c \"$PWD\"/src/short.c main.c", &["short.obj", "main.obj"]);
    assert_pads(&scratch, "clang-22 --driver-mode=cl -O2 -Brepro -c -Foout/ -- main.c", &["out/main.obj"]);
    assert_pads(&scratch, "clang-cl /O2 /Brepro @wide.rsp", &["out/a b.obj"]);
    scratch.ok(
        "padfn cc clang-cl /O2 -fuse-ld=lld main.c src/short.c /Feapp /link /nodefaultlib /entry:main /export:zero",
    );
    scratch.says("padfn audit app.exe --only zero --passes unpad", 1, "");
    scratch.ok("padfn cc x86_64-w64-mingw32-gcc -O2 main.c src/short.c -o gnu; padfn audit gnu.exe --only zero");
    scratch.says("padfn cc clang-22 --target=aarch64-linux-gnu -c main.c && test -f main.o", 0, "another architecture");
    scratch.says("padfn cc clang-22 -c main.c -o - > piped.o", 0, "writes to standard output");
    scratch.says("padfn cc clang-22 @<(echo -c main.c)", 0, "not a plain file");
}
