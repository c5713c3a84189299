void run_all();

int main() { run_all(); }
