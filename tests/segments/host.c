// Calls a function that has been added to this file, at a distance from `anchor` that the caller gives.
#include <elf.h>
#include <string.h>
#include <unwind.h>

typedef int added_function(void (*callback)(void));

extern const char __ehdr_start[] __attribute__((visibility("hidden")));
static __thread volatile int per_thread = 3;
static volatile char zeroed[100000];
static int frames;

__attribute__((used)) static void anchor(void) {}

static _Unwind_Reason_Code count(struct _Unwind_Context *context, void *unused) { return frames++, _URC_NO_REASON; }
static void trace(void) { frames = 0, _Unwind_Backtrace(count, 0); }

// The added function takes the exception at a landing pad, and returns -1.
static _Unwind_Reason_Code go_on(int version, _Unwind_Action actions, _Unwind_Exception_Class class,
                                 struct _Unwind_Exception *exception, struct _Unwind_Context *context, void *unused) {
    return _URC_NO_REASON;
}
static void throw(void) {
    static struct _Unwind_Exception exception;
    _Unwind_ForcedUnwind(&exception, go_on, 0);
}

// The exception table of the added function is one byte: how far its landing pad is from its start.
__attribute__((used)) static _Unwind_Reason_Code personality(int version, _Unwind_Action actions,
                                                             _Unwind_Exception_Class class,
                                                             struct _Unwind_Exception *exception,
                                                             struct _Unwind_Context *context) {
    _Unwind_SetIP(context, _Unwind_GetRegionStart(context) + *(char *)_Unwind_GetLanguageSpecificData(context));
    return _URC_INSTALL_CONTEXT;
}

// Zero if all is well. With a distance of zero, only the old code runs.
int check(long distance) {
    trace();
    int depth = frames;
    if (depth < 3 || per_thread != 3 || zeroed[0] || zeroed[99999] || memcmp(__ehdr_start, ELFMAG, SELFMAG)) return 1;
    if (!distance) return 0;
    added_function *added = (added_function *)((char *)anchor + distance);
    // It adds up a constant of 100, a variable that starts at 20, and one that starts at 0. Each call raises both variables.
    if (added(trace) != 122 || frames != depth + 1 || added(trace) != 124) return 2;
    return added(throw) == -1 ? 0 : 3;
}
