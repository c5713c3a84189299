#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn twice(number: usize) -> usize {
    2 * number
}

fn main() {
    println!("{}", twice(std::env::args().count() + 20));
}
