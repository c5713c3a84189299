//! `--report`, and its HTML page in a browser.

#[path = "../inspect/samples.rs"]
mod samples;

use padfn_tests::Scratch;
use samples::{HOSTILE, hostile, json, samples, short_functions};
use serde_json::{Value, json};

/// Opens `report.html` in Chromium, and yields the value of each of the script's expressions, by its label.
fn browse(scratch: &Scratch, steps: &[(&str, &str)]) -> Value {
    let calls: String =
        steps.iter().map(|(label, expression)| format!("await see('{label}', () => {expression});\n")).collect();
    scratch.write("calls.js", format!("(async () => {{ {calls} }})();"));
    scratch.ok("(cat report.html; echo '<script>'; cat drive.js calls.js; echo '</script>') > driven.html");
    let dom = scratch.ok("timeout 120 chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
                          --user-data-dir=profile --window-size=1400,900 --virtual-time-budget=60000 --dump-dom \"file://$PWD/driven.html\"");
    let seen = dom.split("data-seen=\"").nth(1).and_then(|rest| rest.split('"').next()).expect("the script has run");
    serde_json::from_str(&percent_encoding::percent_decode_str(seen).decode_utf8_lossy()).unwrap()
}

#[test]
fn the_extension_chooses_the_form_of_a_report() {
    let scratch = samples();
    let report = json(&scratch, "padfn short.o -o out.o --report report.json && cat report.json", 0);
    assert_eq!((&report["totals"]["functions_changed"], &report["objects"][0]["name"]), (&json!(2), &json!("short.o")));
    assert!(scratch.ok("padfn short.o -o out.o --report report.txt && cat report.txt").contains("modelled"));
    let page = scratch.ok("padfn short.o -o out.o --report report.HTML && cat report.HTML");
    assert!(page.starts_with("<!doctype html>") && page.contains("default-src 'none'"));
    assert!(!page.contains("src=") && !page.contains("href=") && !page.contains("url("));
    scratch.says("padfn audit short.o --report audit.sarif", 1, "");
    assert_eq!(json(&scratch, "cat audit.sarif", 0)["version"], "2.1.0");
    scratch.says("padfn short.o -o out.o --report short.o", 2, "would overwrite");
    scratch.says("padfn audit short.o --report short.o", 2, "would overwrite");
}

#[test]
#[ignore = "needs Chromium"]
fn a_rewrite_is_sorted_searched_and_opened() {
    let scratch = samples();
    scratch.ok("echo '.type stuck, @function; stuck: ret; .type g, @function; g: .byte 0x06' | as -o odd.o
                ar rc both.a short.o odd.o && padfn both.a -o out.a --report report.html");
    let seen = browse(
        &scratch,
        &[
            ("totals", "texts('#totals dd').slice(0, 2)"),
            ("first", "names()"),
            ("by name", "clickHeading('Function')"),
            ("reversed", "clickHeading('Function')"),
            ("by number", "clickHeading('Cycles before')"),
            ("by member", "type('ODD.o')"),
            ("refusal", "[clickRow('stuck'), texts('#detail p').some((note) => note.includes('[undecodable]'))]"),
            ("searched", "type('set')"),
            ("opened", "clickRow('set_if')"),
            ("sides", "texts('#detail h3')"),
            ("nops", "all('.code').map((code) => code.querySelectorAll('.edited.path').length)"),
            ("graphs", "drawn('.graph', '.graph .block', '.graph .edge.path')"),
            ("stalls", "drawn('section:not(.cured) rect.stalled', '.cured rect.stalled')"),
            ("ports", "drawn('.ports rect.pressure')[0] > 8"),
        ],
    );
    let wanted = json!({
        "totals": ["2", "1"],
        "first": ["zero", "set_if", "stuck"],
        "by name": ["set_if", "stuck", "zero"],
        "reversed": ["zero", "stuck", "set_if"],
        "by number": ["set_if", "zero", "stuck"],
        "by member": ["stuck"],
        "refusal": ["stuck", true],
        "searched": ["set_if"],
        "opened": "set_if",
        "sides": ["Before", "After"],
        "nops": [0, 4],
        "graphs": [2, 6, 6],
        "stalls": [2, 0],
        "ports": true,
    });
    assert_eq!(seen, wanted);
}

#[test]
#[ignore = "needs Chromium"]
fn names_stay_text_in_an_audit() {
    let scratch = hostile();
    scratch.says("padfn audit hostile.o --report report.html", 1, "");
    let steps = [
        ("opened", "names().map(clickRow)"),
        ("title", "document.title"),
        ("images", "all('img').length"),
        ("stalls", "drawn('rect.stalled')"),
    ];
    let names = HOSTILE.map(|name| name.replace('\x1b', "\\u{1b}"));
    assert_eq!(
        browse(&scratch, &steps),
        json!({"opened": names, "title": "padfn audit: hostile.o", "images": 0, "stalls": [1]})
    );
}

#[test]
#[ignore = "needs Chromium"]
fn with_ten_thousand_functions_only_those_in_view_are_built() {
    let scratch = samples();
    scratch.write("many.s", short_functions((0..10_000).map(|nth| format!("f{nth}"))));
    scratch.says("as many.s -o many.o && padfn audit many.o --report report.html", 1, "");
    let seen = browse(
        &scratch,
        &[
            ("few", "all('*').length < 1000"),
            ("last", "scrollToEnd()"),
            ("sorted", "clickHeading('Function') && clickHeading('Function')[0]"),
            ("found", "Promise.all(type('f1234').map(openRow))"),
        ],
    );
    assert_eq!(seen, json!({"few": true, "last": "f9999", "sorted": "f9999", "found": ["f1234"]}));
}

#[test]
#[ignore = "needs Chromium"]
fn mca_draws_each_region() {
    let scratch = samples();
    let region = |name: &str, code: &str| format!("# LLVM-MCA-BEGIN {name}\n{code}\n# LLVM-MCA-END\n");
    scratch.write("two.s", region("quick", "add %eax, %ebx") + &region("slow", "imul %eax, %eax\nadd %eax, %ebx"));
    assert_eq!(
        scratch.ok("padfn mca -mcpu=skylake two.s --report report.html"),
        scratch.ok("padfn mca -mcpu=skylake two.s")
    );
    let seen = browse(
        &scratch,
        &[
            ("sorted", "clickHeading('Cycles / iteration')"),
            ("opened", "clickRow('slow')"),
            ("timeline", "drawn('.timeline rect.executing')"),
            ("ports", "texts('.ports text').includes('SKLPort1')"),
        ],
    );
    assert_eq!(seen, json!({"sorted": ["slow", "quick"], "opened": "slow", "timeline": [20], "ports": true}));
}

#[test]
#[ignore = "needs Chromium"]
fn an_audit_of_a_folder_opens_on_its_files_and_shows_any_pass() {
    let scratch = samples();
    scratch.ok("mkdir build && cp short.o build && gcc -shared -nostdlib short.o -o build/short.so");
    scratch.says("padfn audit build --passes harden-sls --move always --report report.html", 1, "");
    let steps = [
        ("files", "texts('.overview td:last-child')"),
        ("columns", "texts('#table th')"),
        ("picked", "[all('.overview td').at(-1).click(), names()][1]"),
        ("opened", "clickRow('slow')"),
        ("moved", "texts('#detail p').some((note) => note.startsWith('Moved to'))"),
        ("edits", "texts('.code .edited td[title]:not(.faint)')"),
        ("level", "new Set(all('.code').map((code) => code.offsetHeight)).size"),
        ("atom", "drawn('.timeline')"),
    ];
    let wanted = json!({
        "files": ["build/short.o", "build/short.so"],
        "columns": ["Function", "Findings", "Status", "Object"],
        "picked": ["zero", "set_if", "slow"],
        "opened": "slow",
        "moved": true,
        "edits": ["int3"],
        "level": 1,
        "atom": [0],
    });
    assert_eq!(browse(&scratch, &steps), wanted);
}

#[test]
#[ignore = "needs Chromium"]
fn a_remark_opens_its_source_as_text() {
    let scratch = samples();
    scratch.ok("padfn short.o -o out.o --remarks ours.yaml && sed -i '4s|$| /* <img src=x> */|' short.c
                padfn opt-report ours.yaml --context 1 --report report.html");
    let steps = [
        ("summary", "texts('.overview td:last-child')"),
        ("opened", "clickRow(names()[1])"),
        ("lines", "texts('.source .faint').filter(Boolean)"),
        ("current", "texts('.note[aria-current]')"),
        ("markup", "[all('img').length, texts('.source')[0].includes('<img src=x>')]"),
    ];
    let wanted = json!({
        "summary": ["pad-short", "short.c"],
        "opened": "short.c",
        "lines": ["1", "2", "⋮", "4", "5", "6"],
        "current": ["^ passed pad-short: returns after 2 of 4 cycles, and takes 4 NOPs [set_if]"],
        "markup": [0, true],
    });
    assert_eq!(browse(&scratch, &steps), wanted);
}
