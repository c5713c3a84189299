// Calls the functions of frames.S, which have been given hooks. The unwinder then has more frames to cross.
#define FRAMES 3
#include "frames.h"

void on_entry(void *function, void *return_address) { __asm__ volatile("" : : "r"(function) : "rbx", "rsi"); }
