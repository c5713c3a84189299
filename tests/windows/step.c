// Single-steps through `call_all`, and at each instruction unwinds as Windows does. The caller's stack pointer and saved
// registers have to come out as they were. Prints how many steps it took.
#include <stdio.h>
#include <windows.h>

#include CALLS

// The most frames that lie below `stepped`.
#ifndef FRAMES
#define FRAMES 1
#endif

static CONTEXT caller;
static volatile int steps, lost, stepping;

__attribute__((noinline)) static int stepped(void) { return call_all(); }

static int is_in_stepped(DWORD64 address) {
    DWORD64 base;
    PRUNTIME_FUNCTION entry = RtlLookupFunctionEntry(address, &base, NULL);
    return entry && base + entry->BeginAddress == (DWORD64)stepped;
}

static void unwind(CONTEXT *context) {
    DWORD64 base, frame;
    void *data;
    PRUNTIME_FUNCTION entry = RtlLookupFunctionEntry(context->Rip, &base, NULL);
    if (entry) {
        RtlVirtualUnwind(UNW_FLAG_NHANDLER, base, context->Rip, entry, context, &data, &frame, NULL);
    } else {
        context->Rip = *(DWORD64 *)context->Rsp;
        context->Rsp += 8;
    }
}

static LONG CALLBACK on_step(EXCEPTION_POINTERS *exception) {
    if (exception->ExceptionRecord->ExceptionCode != EXCEPTION_SINGLE_STEP) return EXCEPTION_CONTINUE_SEARCH;
    CONTEXT context = *exception->ContextRecord;
    if (is_in_stepped(context.Rip)) {
        caller = context;
    } else if (caller.Rsp && context.Rsp < caller.Rsp) {
        for (int left = FRAMES; left-- && !is_in_stepped(context.Rip);) unwind(&context);
        steps++;
        lost += !is_in_stepped(context.Rip) || context.Rsp != caller.Rsp || context.Rsi != caller.Rsi ||
                context.Rbx != caller.Rbx;
    }
    if (stepping) exception->ContextRecord->EFlags |= 0x100;
    return EXCEPTION_CONTINUE_EXECUTION;
}

int main(void) {
    AddVectoredExceptionHandler(1, on_step);
    stepping = 1;
    __asm__ volatile("pushf; orw $0x100, (%%rsp); popf" ::: "memory");
    int wrong = stepped();
    caller.Rsp = 0;
    stepping = 0;
    printf("%d\n", steps);
    return wrong || lost;
}
