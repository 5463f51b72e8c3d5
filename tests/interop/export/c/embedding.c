/* Calls an export as its README says, and prints what it and the runtime compute. */
#include "model.h"

#include <math.h>

int main(void) {
    const float w[3] = {1, 2, 3}, x[6] = {1, 1, 1, 0.5f, 0, -1};
    presk_arena a;
    if (presk_arena_init(&a, PRESK_SCORE_ARENA)) return 1;
    presk_score_in in = {.theta_w = w, .x = x, .eps = 0.25};
    presk_score_out out;
    size_t m = presk_mark(&a);
    presk_score(&a, &in, &out);
    printf("%g %g\n", out.result[0], out.result[1]);
    presk_release(&a, m);

    const double reals[4] = {-2.9, 1e300, NAN, 1 + 0x1p-8 + 0x1p-30};
    int64_t integers[4];
    uint16_t halves[4];
    presk_convert(integers, PRESK_I64, reals, PRESK_F64, 4);
    presk_convert(halves, PRESK_BF16, reals, PRESK_F64, 4);
    printf("%lld %lld %lld %x\n", (long long)integers[0], (long long)integers[1], (long long)integers[2], halves[3]);

    const double weights[3] = {-7, 2.5, 3.5};
    uint8_t q[2];
    float s;
    if (presk_quantize(q, &s, weights, 1, 3, 1, 4, PRESK_ABSMAX)) return 1;
    printf("%02x %02x %g ", q[0], q[1], s);
    printf("%d\n", presk_quantize(q, &s, reals, 1, 3, 1, 4, PRESK_POW2));

    presk_key key;
    presk_key_from_seed(&key, 7);
    presk_key_split(&key, 3, &key);
    presk_key_child(&key, 300, &key);
    for (int k = 0; k < 32; k++) printf("%02x", key.bytes[k]);

    /* The other file has two samples, and the loader wants one. */
    const presk_leaf leaves[2] = {{0, 3}, {300, 1}};
    const presk_dtype dtypes[2] = {PRESK_F32, PRESK_I64};
    const int64_t indices[2] = {299, 7};
    const char *type = "(ℝ[3], idx[300][])";
    float back[3];
    if (presk_write("one.psk.d", type, leaves, 2, 1, (const void *[]){w, indices}, dtypes)) return 1;
    if (presk_write("two.psk.d", type, leaves, 2, 2, (const void *[]){x, indices}, dtypes)) return 1;
    if (presk_load("one.psk.d", type, leaves, 2, (void *[]){back, integers}, dtypes)) return 1;
    int refused = presk_load("two.psk.d", type, leaves, 2, (void *[]){back, integers}, dtypes);
    printf("\n%g %lld %d\n", back[2], (long long)integers[0], refused);
    presk_alloc(&a, PRESK_SCORE_ARENA + 1);
    return 0;
}
