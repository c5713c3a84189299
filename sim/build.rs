//! Turns `models/llvm/forms.txt` into arrays of plain numbers, so that a look-up costs no parsing and starting the
//! program costs no relocations.

#[expect(dead_code)]
#[path = "src/form/shape.rs"]
mod shape;

use std::fmt::Write;

const FORMS: &str = "models/llvm/forms.txt";

fn main() {
    println!("cargo::rerun-if-changed={FORMS}");
    let (mut first_rows, mut rows, mut stems, mut count) = (Vec::new(), String::new(), String::new(), 0);
    for line in std::fs::read_to_string(FORMS).expect(FORMS).lines() {
        let words: Vec<&str> = line.split(' ').collect();
        first_rows.resize(words[0].parse::<usize>().expect(line) + 1, count);
        let stem = (stems.len(), words[2].len());
        stems += words[2];
        for row in &words[3..] {
            let (shape, numbers) = row.split_once(':').expect(line);
            let shape = shape.parse::<shape::Shape>().expect(line).0;
            writeln!(rows, "row({shape}, [{}], {stem:?}),", numbers.replace(':', ",")).unwrap();
            count += 1;
        }
    }
    first_rows.push(count);
    let tables = format!(
        "static FIRST_ROWS: [u16; {}] = {first_rows:?};\nstatic ROWS: [Row; {count}] = [{rows}];\n\
         static STEMS: &str = {stems:?};",
        first_rows.len()
    );
    std::fs::write(std::env::var("OUT_DIR").unwrap() + "/forms.rs", tables).expect("writing forms.rs");
}
