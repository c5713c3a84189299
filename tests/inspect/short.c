int zero(void) { return 0; }

void set_if(int wanted, int *flag) {
  if (wanted) *flag = 1;
}

int slow(int a, int b) { return a / b; }
