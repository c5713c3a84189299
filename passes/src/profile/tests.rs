use super::{Profile, stem};

fn hot(text: &str, percent: f64) -> String {
    let mut names = Vec::from_iter(Profile::parse(text, percent).unwrap_or_else(|error| panic!("{text}: {error}")).hot);
    names.sort();
    names.join(" ")
}

#[test]
fn each_form_of_perf_script_is_read() {
    let plain = "my prog 77 [001] 5.25:  250000 cpu-clock:u:      55d0c0de1139 add+0x9 (/tmp/a b/prog)\n\
                 my prog 77 [001] 5.26:  250000 cpu-clock:u:  ffffffff81000000 [unknown] ([unknown])\n\
                 my prog 77 [001] 5.27:  250000 cpu-clock:u:            401126 ns::f<int, a const>+0x0 (/prog (deleted))";
    assert_eq!(hot(plain, 100.0), "add ns::f");
    let chains = "prog 77 5.25: 1 cycles: \n\t            1139 tiny+0x9 (inlined)\n\t            1139 leaf+0x9 (/prog)\n\
                  \t            1200 main+0x1 (/prog)\n\nprog 77 5.26: 1 cycles: \n\t            1150 other+0x1 (/prog)\n";
    assert_eq!(hot(chains, 100.0), "leaf other");
    assert_eq!(hot("           401126 one\n  a.c:900\n           401200 two\n           401200 two\n", 60.0), "two");
}

#[test]
fn the_cutoff_keeps_the_busiest_and_their_ties() {
    let counts = "# counts\nadd 90\n\tb, 4\n      4 c\nd(int, char): 2\nnever 0\n";
    assert_eq!([90.0, 91.0, 100.0].map(|percent| hot(counts, percent)), ["add", "add b c", "add b c d"]);
    assert_eq!(hot("\"a(int, char)\",5\n\"b\";\"5\";\n", 100.0), "a b");
}

#[test]
fn a_table_reads_alike_however_it_was_saved() {
    for text in [
        "alpha 1,200\nbeta 900",
        "1,200 alpha\n900 beta",
        "alpha:1,200\nbeta: 900",
        "alpha,\"1,200\"\nbeta,900\n,\n",
        "'alpha';1.200\n'beta';900",
        "alpha\t1\u{202f}200\nbeta\t900",
        "alpha;1.200,5\nbeta;900,25",
        "alpha,1.2E+03\nbeta,900.0",
        "alpha 57.143\nbeta 42.857",
        "alpha,1200,43\nbeta,900,157",
        "alpha                 1200 libx.so\nbeta                   900 libx.so",
        "1,alpha,1200\n2,beta,900",
        "1200 alpha 57%\n900 beta 43%",
        "int alpha<1, 2>(int, char) const,1200\nbeta(int, char),900",
        "unsigned int alpha(int) const 1200\nbeta 900",
        "symbol,count\nalpha,1200\nsymbol,count\nbeta,900\nTotal,2100",
        "sep=,\nRun 7,,\nExported,2024-01-02,\n\nModule,Function Name,Size,Total,Self\napp,alpha,1,1,1200\napp,beta,9,9,900",
        "Samples by function\nFunction Name   Sample Count\nalpha 1200\nbeta 900",
        "# size samples symbol\n1 1200 alpha\n9 900 beta",
        "Where,Samples\nsymbol,count,share\nalpha,1200,1\nbeta,900,9",
        "Funktion;Anzahl\nalpha;1200\nbeta;900",
        "| Symbol | Samples |\n|---|---|\n| alpha | 1,200 |\n| beta | 900 |",
        "alpha,1200\nsymbol,count\nbeta,900",
        "main;alpha 700\nmain;beta;alpha;tiny_[i] 500\nmain;alpha;beta 900",
        "812;main;app`alpha+0x4 1200\nmy app;<[u8; 4] as T>::f;beta 900",
        "# Children Self Command Symbol\n  60.00%  57.14%  app  [.] alpha\n     |\n     --9.00%--main\n  99.00%  42.86%  app  [.] beta  -  -",
    ] {
        assert_eq!(
            [50.0, 57.0, 58.0, 100.0].map(|percent| hot(text, percent)),
            ["alpha", "alpha", "alpha beta", "alpha beta"],
            "{text}"
        );
    }
    assert_eq!(hot("A::operator<(A),5\nB::operator,(B),5\noperator|| 5", 100.0), "A::operator B::operator operator");
}

#[test]
fn a_line_that_is_in_doubt_is_named() {
    for (text, words) in [
        ("beta,900\nalpha,1,200", "line 2 is ambiguous: `1,200` may be one number or two"),
        ("alpha 1 200\nbeta 900", "line 1 is ambiguous: `1 200` may be"),
        ("symbol,count\nalpha,1,200", "line 2 is ambiguous: its cells do not match the header in line 1"),
        ("beta 900\nalpha 1.200", "line 2 is ambiguous: the point in `1.200`"),
        ("alpha;1,5\nbeta;2.5", "line 2 is ambiguous: `2.5` has other separators"),
        ("app,alpha,1200", "line 1 is ambiguous: the symbol may be `app` or `alpha`"),
        ("1200 alpha libx.so", "line 1 is ambiguous: the symbol may be"),
        ("7,alpha,1200\n4,beta,900", "line 1 is ambiguous: the count may stand on either side"),
        ("symbol,a,b\nalpha,1,2", "line 1 is ambiguous: several columns may hold the counts"),
        ("alpha 1.2k\nbeta 900", "line 1 is neither"),
        ("symbol,count\nalpha,many", "line 2 is neither"),
        ("alpha,NaN\nbeta,900", "line 1 is neither"),
        ("alpha,\nbeta,900", "line 1 is neither"),
        ("beta,900\nalpha,about 1200", "line 2 is neither"),
        ("\x1b[31malpha\x1b[0m 1200", "line 1 holds a control character"),
        ("alpha\nbeta", "line 1 is neither"),
    ] {
        let error = Profile::parse(text, 100.0).unwrap_err().to_string();
        assert!(error.starts_with(words), "{text}: {error}");
    }
}

#[test]
fn a_stem_is_the_same_from_any_demangler() {
    for (name, wanted) in [
        ("unsigned int* ns::f<void (int)>(int) const [clone .isra.0]", "ns::f"),
        ("bool (anonymous namespace)::Box<int>::operator< <int>(int)", "Box::operator"),
        ("std::enable_if<(3 > 2), int>::type gt<3>(int) &&", "gt"),
        ("int (*pick<int>(int))(char)", "pick"),
        ("A::f() const::{lambda(int*)#2}::operator()", "A::f::{2}::operator"),
        ("A::f() const::'lambda0'(int*)::operator()(int*) const", "A::f::{2}::operator"),
        ("geo::area::h0123456789abcdef", "geo::area"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
    ] {
        assert_eq!(stem(name), wanted);
    }
    assert!(Profile::parse("app;main;main::{lambda 5", 100.0).unwrap().has("_ZZ4mainENKUlPiE_clES_"));
}

#[test]
fn no_mixture_of_marks_causes_a_panic() {
    let pieces: Vec<_> =
        "a~é~1~200~ ~\t~,~;~|~\"~'~(~)~<~>~[~{~}~:~.~%~*~\n~operator~symbol~count~#~[.] ~+0x~`".split('~').collect();
    let mut state = 1_u64;
    let mut piece = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        pieces[(state >> 33) as usize % pieces.len()]
    };
    let texts = (0..20_000).map(|nth| (0..nth % 14).map(|_| piece()).collect::<String>());
    assert!(texts.filter(|text| Profile::parse(text, 100.0).is_ok()).count() > 100);
}
