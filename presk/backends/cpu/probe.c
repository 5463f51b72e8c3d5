/* Builds and exits with 0 only under flags that keep the arithmetic of IEEE 754. */
#include "strict.h"

int main(void) {
    /* Some flags link in start-up code that flushes subnormals, in every process that loads it. */
    static volatile double smallest_normal = 0x1p-1022, half;
    half = smallest_normal / 2;
    if (half * 2 == smallest_normal) return 0;
    fputs("the flags allow fast math (no subnormals), which changes results\n", stderr);
    return 1;
}
