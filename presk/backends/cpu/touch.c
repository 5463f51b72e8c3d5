/* The routine `Touch` of program.py, which is built as a generated kernel is. It loads, since a
 * processor drops most of so many prefetches. Two streams arrive faster than one. */
static void KERNEL(const presk_call *call) {
    const int64_t size = (intptr_t)call->p[2], runs = call->n[0], bytes = call->n[1] * size, apart = call->s[0] * size;
    if ((intptr_t)call->p[1] > 0) return;
    for (int64_t i = 0; i < runs - runs / 2; i++) {
        const volatile char *first = call->p[0] + i * apart, *second = first + runs / 2 * apart;
        for (int64_t at = 0; at < bytes; at += 64) (void)first[at], (void)second[at];
    }
}
