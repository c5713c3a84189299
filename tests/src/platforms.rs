//! Builds and runs the programs of `tests/hooks`, whose function `run` needs no library, on each platform.

/// How to compile for a platform, and how to link objects and run them.
#[derive(Debug, Clone, Copy)]
pub struct Platform {
    pub compiler: &'static str,
    link: &'static str,
    run: &'static str,
}

/// The folder of the programs, as a script names it.
pub const HOOKS: &str = "\"$ROOT\"/tests/hooks";

const ELF: &str = "-Wl,-z,text \"$ROOT\"/tests/hooks/main.c -o program";
const WINDOWS_32: &str = "test -e pe32 || gcc -m32 \"$ROOT\"/tests/hooks/pe32.c -o pe32; ./pe32 program.exe";

impl Platform {
    pub const X86_64: Self = Self::elf("gcc -O2");
    pub const I386: Self = Self::elf("gcc -O2 -m32 -fPIE -pie");
    pub const WIN64: Self = Self {
        compiler: "x86_64-w64-mingw32-gcc -O2",
        link: "\"$ROOT\"/tests/hooks/main.c -o program.exe",
        run: "wine program.exe",
    };
    pub const WIN32: Self =
        Self { compiler: "i686-w64-mingw32-gcc -O2", link: "-nostdlib -e _run -o program.exe", run: WINDOWS_32 };

    /// The link fails if it would need a text relocation.
    pub const fn elf(compiler: &'static str) -> Self {
        Self { compiler, link: ELF, run: "./program" }
    }

    /// A script that links some inputs and runs the program.
    pub fn link_and_run(self, inputs: &str) -> String {
        format!("{} {} {inputs}\n{}", self.compiler, self.link, self.run)
    }
}
