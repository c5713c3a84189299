#include <stdlib.h>

int check(long distance);

int main(int count, char **arguments) {
    int wrong = check(0);
    for (int nth = 1; nth < count; nth++) wrong |= check(atol(arguments[nth]));
    return wrong;
}
