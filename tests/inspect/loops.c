void log_step(int);

static int triple(int x) { return 3 * x; }
static int twice(int x) { return 2 * x; }

void scale(int *restrict out, const int *in, int n) {
  for (int i = 0; i < n; i++)
    out[i] = triple(in[i]) + twice(in[i]);
}

void steps(void) {
#pragma unroll 16
	for (int i = 0; i < 1024; i++) log_step(i);
}

void two_loops(char *a, double *b, int n) {
  for (int i = 0; i < n; i++) a[i]++; for (int i = 0; i < n; i++) b[i] *= 2; /* größer */
}

void fixed(int *a) {
  for (int i = 0; i < 4; i++) log_step(triple(a[i]));
}

/* Remarks name this function twice on one line, and it reads as the mangled type `float`. */
#define SUM(name, type) type name(type *a, int n) { type s = 0; for (int i = 0; i < n; i++) s += a[i]; return s; }
SUM(f, char) SUM(sum, long)
