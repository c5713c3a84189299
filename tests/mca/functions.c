static __thread int calls;
extern int table[64];
void report(const char *);

float dot(const float *a, const float *b, long n) {
  float sum = 0;
  for (long i = 0; i < n; i++)
    sum += a[i] * b[i];
  return sum;
}

long nested(const long *const *rows, long n) {
  long product = 1;
  for (long i = 0; i < n; i++)
    for (long j = 0; j < i; j++)
      product *= rows[i][j];
  return product;
}

int choose(int key) {
  calls++;
  switch (key) {
  case 0: return table[3];
  case 1: report("one; # not a comment"); return 7;
  case 2: return calls;
  case 3: return table[calls & 63] / 3;
  case 4: return -key * calls;
  }
  return 0;
}
