//! Reads the codes that a mangled name is made of, in either ABI.

pub(super) trait Codes<'s> {
    /// What is still to be read.
    fn unread(&mut self) -> &mut &'s str;

    fn eat(&mut self, code: &str) -> bool {
        let unread = self.unread();
        unread.strip_prefix(code).map(|rest| *unread = rest).is_some()
    }

    fn expect(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    /// The meaning of the first code of a table that comes next.
    fn eat_from<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|(code, _)| self.eat(code)).map(|&(_, meaning)| meaning)
    }
}
