"""Runs in gdb. Sets the breakpoints that the file `locations` lists, runs the program, and writes to the file `session`
the stack and the variables at the first hits of each, and then how often each was hit."""

import re

import gdb

DESCRIBED_HITS = 3
out = open("session", "w")


def value_of(symbol, frame):
    """Pointers are left out, as the heap starts behind the program's last segment."""
    try:
        value = symbol.value(frame)
        if value.is_optimized_out:
            return "optimized out"
        if value.type.strip_typedefs().code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_ENUM):
            # A register that a callee has overwritten may hold half a pointer.
            return "part of a pointer" if re.fullmatch("0x(5555)?555[56]....", hex(int(value))) else str(value)
        return "there"
    except gdb.error as error:
        return re.sub("0x[0-9a-f]+", "an address", str(error))


def variables(frame):
    try:
        block = frame.block()
    except RuntimeError:
        return
    while block and not block.is_static:
        for symbol in block:
            if symbol.is_variable or symbol.is_argument:
                yield f"{symbol.name}={value_of(symbol, frame)}"
        block = None if block.function else block.superblock


class Counted(gdb.Breakpoint):
    hits = 0

    def stop(self):
        self.hits += 1
        frame = gdb.newest_frame()
        while frame and self.hits <= DESCRIBED_HITS:
            source = frame.find_sal()
            place = f"{source.symtab.filename.rpartition('/')[2]}:{source.line}" if source.symtab else "no source"
            print(f"{self.location}, hit {self.hits}: {frame.name()} at {place}:", *sorted(variables(frame)), file=out)
            frame = frame.older()
        return False


gdb.execute("set breakpoint always-inserted on")
gdb.execute("set breakpoint pending off")
breakpoints = [Counted(location) for location in open("locations").read().split()]
gdb.execute("run > printed")
for breakpoint in breakpoints:
    print(f"{breakpoint.location} is hit {breakpoint.hits} times", file=out)
print("exit code", gdb.parse_and_eval("$_exitcode"), open("printed").read(), file=out)
out.close()
