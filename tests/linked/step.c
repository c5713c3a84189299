// Single-steps through detours.S, unwinds at each instruction, and prints how many steps it took.
#include <signal.h>
#include <stdio.h>
#include <unwind.h>

#include "calls.h"

int main(void);
static volatile int steps, lost;

static _Unwind_Reason_Code look_for_main(struct _Unwind_Context *context, void *found) {
    *(int *)found |= _Unwind_GetRegionStart(context) == (_Unwind_Ptr)main;
    return _URC_NO_REASON;
}

static void on_step(int signal) {
    int found = 0;
    _Unwind_Backtrace(look_for_main, &found);
    steps++;
    lost += !found;
}

__attribute__((naked, noinline)) static void toggle_trap_flag(void) {
    __asm__("pushf; .cfi_adjust_cfa_offset 8; xorw $0x100, (%rsp); popf; .cfi_adjust_cfa_offset -8; ret");
}

int main(void) {
    signal(SIGTRAP, on_step);
    toggle_trap_flag();
    int wrong = call_all();
    toggle_trap_flag();
    printf("%d\n", steps);
    return wrong || lost;
}
