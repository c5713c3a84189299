// Single-steps through `leaf` and `framed`, and unwinds at each instruction. Each time, the unwinder has to find `stepped` with
// the stack pointer and the registers that it had. Prints how many steps it took.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <unwind.h>

#ifdef __x86_64__
#define TOGGLE_TRAP_FLAG "pushf; .cfi_adjust_cfa_offset 8; xorw $0x100, (%rsp); popf; .cfi_adjust_cfa_offset -8; ret"
enum { BX = 3, BP = 6 };
#else
#define TOGGLE_TRAP_FLAG "pushf; .cfi_adjust_cfa_offset 4; xorw $0x100, (%esp); popf; .cfi_adjust_cfa_offset -4; ret"
enum { BX = 3, BP = 5 };
#endif

static volatile int steps, lost, sink;
static struct frame { _Unwind_Word stack, bx, bp; } first;

void on_entry(void *function, void *return_address) { sink = function == return_address; }

__attribute__((noipa)) int leaf(int x) { return sink = x; }

__attribute__((noipa)) int framed(int x) {
    volatile char sized[x];
    sized[0] = leaf(x);
    return sized[0] + leaf(x);
}

__attribute__((noipa)) int pushes(int x) {
    int kept = framed(x);
    return kept * leaf(kept + x);
}

__attribute__((naked, noipa)) static void toggle_trap_flag(void) { __asm__(TOGGLE_TRAP_FLAG); }

__attribute__((noipa)) static int stepping(void) {
    toggle_trap_flag();
    int result = pushes(2);
    toggle_trap_flag();
    return result;
}

__attribute__((noipa)) static int stepped(void) { return stepping() + 1; }

static _Unwind_Reason_Code look(struct _Unwind_Context *context, void *found) {
    if (_Unwind_GetRegionStart(context) != (_Unwind_Ptr)stepped) return _URC_NO_REASON;
    *(struct frame *)found = (struct frame){_Unwind_GetCFA(context), _Unwind_GetGR(context, BX), _Unwind_GetGR(context, BP)};
    return _URC_END_OF_STACK;
}

static void on_step(int signal) {
    struct frame found = {0};
    _Unwind_Backtrace(look, &found);
    if (!steps++) first = found;
    lost += !found.stack || found.stack != first.stack || found.bx != first.bx || found.bp != first.bp;
}

int main(void) {
    signal(SIGTRAP, on_step);
    int result = stepped();
    printf("%d\n", steps);
    return lost || result != 25;
}
