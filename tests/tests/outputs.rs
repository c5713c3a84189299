//! An output harms no other file, and gives no one more access than its input did.

use padfn_tests::{MACHINE, Scratch, with_object};

/// Runs a command as a user with no rights and no further group.
const AS_USER: &str = "setpriv --reuid 1234 --regid 1234 --clear-groups";

fn with_library() -> Scratch {
    let scratch = Scratch::default();
    scratch.ok("echo 'int same(int x) { return x; } void next() { same(1); same(2); }' | gcc -O2 -shared -fPIC -xc - -o plain.so");
    scratch
}

fn with_split_object() -> Scratch {
    let scratch = Scratch::default();
    scratch.ok(&format!("gcc -O2 -g -gsplit-dwarf -c {MACHINE} -o in.o"));
    scratch
}

#[test]
#[ignore = "needs root, and the tools for ACLs, attributes and capabilities"]
fn in_place_every_attribute_is_kept() {
    let scratch = with_library();
    scratch.ok("mkdir own; cp plain.so own/a; cp plain.so own/bare; chown 1234:5678 own/a; chmod 4750 own/a
                setfacl -m u:12345:rwx,g::- own/a; setfattr -n user.origin -v here own/a; setcap cap_net_raw=ep own/a
                setfacl -d -m u:999:rwx own");
    let attributes = || scratch.ok("getfattr -d -m - own/a own/bare; stat -c '%u:%g %a' own/a own/bare");
    let before = attributes();
    scratch.ok("padfn own/a own/bare --in-place; padfn audit own");
    assert_eq!(attributes(), before);
    assert!(["capability", "posix_acl", "user.origin"].iter().all(|name| before.contains(name)), "{before}");
}

#[test]
#[ignore = "needs root, and the tools for ACLs, attributes and capabilities"]
fn a_file_whose_attributes_cannot_be_kept_is_refused() {
    let scratch = with_library();
    scratch
        .ok("cp -L .bin/padfn .; chmod 777 .; cp plain.so a; cp plain.so b; chown 1234:1234 a; setcap cap_net_raw=ep a
                chown 1234:5678 b; setfacl -m u:99:r b");
    scratch.fails(&format!("{AS_USER} ./padfn a --in-place"), "a: refused: its attribute security.capability cannot");
    scratch.fails(&format!("{AS_USER} ./padfn b --in-place"), "b: refused: its ACL and its group cannot be kept");
}

#[test]
#[ignore = "needs root, and the tools for ACLs, attributes and capabilities"]
fn a_copy_is_open_to_no_one_new() {
    let scratch = with_library();
    scratch.ok("cp -L .bin/padfn .; chmod 777 .; mkdir open; setfacl -d -m u:999:rwx open
                cp plain.so listed; chmod 700 listed; setfacl -m u:12345:rwx listed; setcap cap_net_raw=ep listed
                cp plain.so grouped; chown 1234:5678 grouped; chmod 751 grouped");
    scratch.ok("padfn listed grouped --out-dir open --report open/report");
    for file in ["listed", "grouped"] {
        assert_eq!(scratch.ok(&format!("getfacl -c open/{file}")), scratch.ok(&format!("getfacl -c {file}")));
    }
    assert_eq!(scratch.ok("getcap open/listed; stat -c '%g %a' open/grouped open/report"), "5678 751\n0 600\n");
    scratch.ok(&format!("{AS_USER} ./padfn grouped -o copy; {AS_USER} ./padfn grouped --in-place"));
    assert_eq!(scratch.ok("stat -c '%g %a' copy grouped"), "1234 711\n1234 711\n");
}

#[test]
fn a_report_is_as_private_as_its_inputs() {
    let scratch = with_object();
    scratch.ok(
        "cp in.o public.o; chmod 644 public.o; chmod 640 in.o; echo 'int f() { return 1; }' > f.c; gcc -O2 -g -c f.c
                padfn f.o -o /dev/null --remarks f.yaml; chmod 644 f.yaml; chmod 640 f.c
                mkdir built; cp -p public.o built; touch built/key; chmod 600 built/key",
    );
    for (command, mode) in [
        ("padfn public.o in.o --out-dir new --report report", "640"),
        ("touch report; padfn in.o -o /dev/null --remarks report", "640"),
        ("padfn - -o report < in.o", "640"),
        ("padfn audit in.o --threshold 0 --report report", "640"),
        ("padfn audit built --threshold 0 --report report", "644"),
        ("padfn mca -mcpu=atom in.o --function main -o report", "640"),
        ("padfn opt-report f.yaml -o report", "640"),
    ] {
        let script = format!("umask 022; rm -f report; {command} > /dev/null; stat -c %a report");
        assert_eq!(scratch.ok(&script).trim(), mode, "{command}");
    }
}

#[test]
fn a_dwo_file_is_as_private_as_both_of_its_sources() {
    for (object, dwo, wanted) in [(644, 600, "644 600 644 600"), (600, 644, "600 600 600 644")] {
        let script = format!(
            "chmod {object} in.o; chmod {dwo} in.dwo; padfn in.o -o out.o; padfn in.o --in-place
             stat -c %a out.o out.dwo in.o in.dwo | xargs"
        );
        assert_eq!(with_split_object().ok(&script).trim(), wanted);
    }
}

#[test]
#[ignore = "needs strace"]
fn the_only_copy_is_synced_before_it_is_replaced() {
    let calls = |arguments: &str| {
        let script =
            format!("strace -f -o log -e trace=fsync,/^rename padfn {arguments}; grep -oE 'fsync|rename' log | xargs");
        with_split_object().ok(&script)
    };
    assert_eq!(calls("in.o --in-place"), "fsync fsync rename rename\n");
    assert_eq!(calls("in.o -o ./in.o"), "fsync fsync rename rename\n");
    assert_eq!(calls("in.o -o out.o"), "rename rename\n");
}

#[test]
fn outputs_that_are_one_file_through_links_are_refused() {
    let scratch = with_split_object();
    scratch.ok("cp in.o other.o; mkdir joined back aside; ln -s in.o joined/other.o; ln -s ../in.o back/other.o
                ln -s ../in.o aside/in.dwo");
    scratch.fails("padfn in.o other.o --out-dir joined", "both in.o and other.o would be written here");
    scratch.fails("padfn in.o other.o --out-dir back", "would replace the input in.o");
    scratch.fails("padfn in.o --out-dir aside", "aside/in.dwo: this is one file with in.o");
    scratch.ok("padfn in.o ./in.o --out-dir twice; padfn verify in.o twice/in.o");
}

#[test]
fn a_library_is_not_parted_from_its_checksum() {
    for checksum in [
        "lib64/libx.chk",
        "lib64/.libx.so.1.2.hmac",
        "lib64/.libx.so.1.hmac",
        "lib64/libx.so.1.2.HMAC",
        "lib64/fipscheck/libx.so.1.hmac",
        "lib/hmaccalc/libx.so.hmac",
        "lib64/.libgnutls.so.30.hmac",
    ] {
        let scratch = with_library();
        scratch.ok(&format!(
            "mkdir -p lib64/fipscheck lib/hmaccalc; cp plain.so lib64/libx.so.1.2; cp plain.so lib64/liby.so
             ln -s libx.so.1.2 lib64/libx.so.1; ln -s libx.so.1 lib64/libx.so; ln -s lib64/libx.so link
             case {checksum} in *gnutls*) echo 'path = /usr/lib64/libx.so.1';; *) echo 0123;; esac > {checksum}"
        ));
        for arguments in ["lib64/libx.so.1.2 --in-place", "link --in-place", "plain.so -o lib64/libx.so"] {
            scratch.fails(&format!("padfn {arguments}"), &format!("{checksum} [self-checking]"));
        }
        scratch.says(
            "padfn lib64/libx.so -o apart.so; padfn audit apart.so --only same",
            0,
            "does not hold for the output",
        );
        scratch.ok("padfn lib64/libx.so --in-place --threshold 0; padfn lib64/liby.so --in-place");
    }
    let scratch = with_library();
    scratch.ok("touch libx.chk program.chk; padfn plain.so -o program");
    scratch.fails("padfn plain.so -o libx.so", "libx.chk");
    // A build makes the checksum again after each link.
    scratch
        .ok("echo 'int f() { return 1; } void g() { f(); f(); }' | padfn cc gcc -O2 -shared -xc - -o libx.so; padfn audit libx.so --only f");
}

#[test]
fn inputs_that_share_a_dwo_file_all_keep_a_partner() {
    let scratch = with_split_object();
    scratch.ok("cp in.o copy.o; ar rcD lib.a in.o; gcc in.o -o program; mkdir old; cp *.* program old");
    for others in ["lib.a", "copy.o", "program", "lib.a copy.o program"] {
        let run = |inputs: String| {
            scratch.ok(&format!(
                "rm *.dwo; cp old/* .; padfn -j1 --in-place {inputs}; cmp in.dwo old/in.dwo
                 for file in {inputs}; do padfn verify old/$file $file; padfn audit $file --only rotated >&2; done; cksum *.*"
            ))
        };
        assert_eq!(run(format!("in.o {others}")), run(format!("{others} in.o")));
    }
}

#[test]
#[ignore = "needs LLVM"]
fn a_skeleton_with_no_partner_needs_no_dwo_file() {
    let scratch = with_split_object();
    scratch.ok("echo 'int one(void) { return 1; } int two(void) { return 2; }' > one.c
                clang-22 -O2 -g1 -gsplit-dwarf -c one.c; rm -f one.dwo; ld -r one.o in.o -o both.o");
    for file in ["one.o", "both.o"] {
        scratch.ok(&format!("padfn --strict {file} -o out.o; padfn audit out.o; padfn verify {file} out.o"));
    }
}
