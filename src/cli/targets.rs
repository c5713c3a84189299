//! The options of the passes that call other functions.

use std::path::Path;

use object::{Object as _, ObjectSymbol};
use padfn_passes::PassOptions;

use crate::error::{Context, Error, Result};
use crate::files::streams;

const HOOK_ENTRY: &str = "hook-entry";
const REDIRECT_CALLS: &str = "redirect-calls";

// What hook-entry and redirect-calls call.
#[derive(clap::Args)]
pub(super) struct Targets {
    /// The function that hook-entry calls: void SYMBOL(void *function, void *return_address)
    #[arg(long, value_name = "SYMBOL")]
    hook: Option<String>,
    /// For redirect-calls: the calls of OLD go to NEW (may be repeated)
    #[arg(long, value_name = "OLD=NEW", value_parser = pair)]
    redirect: Vec<(String, String)>,
    /// The shared library that gives a linked file the hook or a NEW: a path, or a name for the loader to find
    #[arg(long, value_name = "FILE")]
    hook_library: Option<String>,
}

impl Targets {
    /// `passes` are those that run.
    pub fn set(&self, passes: &[String], options: &mut PassOptions) -> Result<()> {
        let runs = |name: &str| passes.iter().any(|pass| pass == name);
        let needs = [
            (HOOK_ENTRY, "--hook SYMBOL", self.hook.is_some()),
            (REDIRECT_CALLS, "--redirect OLD=NEW", !self.redirect.is_empty()),
        ];
        for (pass, flag, is_given) in needs {
            match (runs(pass), is_given) {
                (true, false) => return Err(Error(format!("{pass} needs {flag}"))),
                (false, true) => return Err(Error(format!("{flag} needs --passes {pass}"))),
                _ => {}
            }
        }
        let is_repeated =
            |(nth, (old, _)): &(usize, &(String, String))| self.redirect[..*nth].iter().any(|it| it.0 == *old);
        if let Some((_, (old, _))) = self.redirect.iter().enumerate().find(is_repeated) {
            return Err(Error(format!("--redirect names {old} twice")));
        }
        let library = self.hook_library.as_deref().map(|library| self.library(library)).transpose()?;
        (options.hook_entry.hook, options.hook_entry.library) =
            (self.hook.clone().unwrap_or_default(), library.clone());
        (options.redirect_calls.redirects, options.redirect_calls.library) = (self.redirect.clone(), library);
        Ok(())
    }

    /// The OLD of each redirect.
    pub fn redirected(&self) -> impl Iterator<Item = &str> {
        self.redirect.iter().map(|(old, _)| &**old)
    }

    /// The name by which the output asks for a library. The loader takes a relative path from wherever the program is run, so
    /// a path is made absolute, and its file has to define what is wanted of it.
    fn library(&self, given: &str) -> Result<String> {
        let mut wanted = self.hook.iter().chain(self.redirect.iter().map(|(_, new)| new)).peekable();
        let first = wanted.peek().copied().ok_or_else(|| Error("--hook-library needs --hook or --redirect".into()))?;
        let path = Path::new(given);
        if !given.contains('/') && !path.exists() {
            return Ok(given.into());
        }
        let bytes = streams::open(path)?;
        let file = object::File::parse(&bytes[..]).ok().filter(|file| file.kind() == object::ObjectKind::Dynamic);
        let file = file.ok_or("it is no shared library").about(path)?;
        let defines = |name: &String| {
            file.dynamic_symbols().any(|it| !it.is_undefined() && it.name_bytes() == Ok(name.as_bytes()))
        };
        if !wanted.any(defines) {
            return Err(format!("it does not define {first}")).about(path);
        }
        let absolute = std::path::absolute(path).about(path)?.into_os_string().into_string();
        absolute.map_err(|_| "its path is not UTF-8").about(path)
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let names = text.split_once('=').filter(|(old, new)| !old.is_empty() && !new.is_empty() && old != new);
    names.map(|(old, new)| (old.into(), new.into())).ok_or("not two different names, as in malloc=my_malloc")
}
