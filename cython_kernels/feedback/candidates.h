/* The routine of feedback.h under the name ROUTINE, with one candidate in each of LANES lanes. */

TARGET static void ROUTINE(const presk_group *g) {
    typedef float reals __attribute__((vector_size(4 * LANES), aligned(4)));
    typedef int32_t masks __attribute__((vector_size(4 * LANES), aligned(4)));
    const ptrdiff_t columns = g->columns, count = g->count;
    const float *levels = g->levels;
    const int is_even = levels[count - 1] - levels[0] == (float)(count - 1);
    const reals zero = {0}, low = zero + levels[0], high = zero + levels[count - 1];
    const float whole = 0x1.8p23f; /* Adding it rounds to a whole number. */
    reals targets[PRESK_GROUP], tried[PRESK_GROUP];
    float above[PRESK_GROUP], middles[256];
    int32_t gaps[256];
    for (ptrdiff_t k = 1; k < count; k++) {
        middles[k] = (levels[k] + levels[k - 1]) / 2;
        gaps[k] = (int32_t)(levels[k] - levels[k - 1]);
    }

    for (ptrdiff_t row = 0; row < g->rows; row++) {
        const ptrdiff_t place = row % g->block, at = row * columns;
        const float *down = g->down + row * g->block;
        float *passed = g->passed + place * columns;
        ptrdiff_t summed = 0;
        for (; summed + 4 * LANES <= columns; summed += 4 * LANES) {
            reals sums[4] = {zero, zero, zero, zero};
            for (ptrdiff_t i = 0; i < place; i++)
                for (int k = 0; k < 4; k++)
                    sums[k] += down[i] * ((const reals *)(g->passed + i * columns + summed))[k];
            memcpy(above + summed, sums, sizeof sums);
        }
        for (ptrdiff_t j = summed; j < columns; j++) above[j] = 0;
        for (ptrdiff_t i = 0; i < place && summed < columns; i++)
            for (ptrdiff_t j = summed; j < columns; j++)
                above[j] += down[i] * g->passed[i * columns + j];

        for (int first = 0; first < PRESK_CANDIDATES; first += LANES) {
            const reals scale = *(const reals *)(g->scales + row * PRESK_CANDIDATES + first);
            const reals offset = *(const reals *)(g->offsets + row * PRESK_CANDIDATES + first);
            const reals inverse = (reals)((masks)(1.0f / scale) & (scale != zero));
            reals loss = zero;
            for (ptrdiff_t j = 0; j < columns; j++) targets[j] = zero + (g->wanted[at + j] + above[j]);
            for (ptrdiff_t j = 0; j < columns; j++) {
                reals x = (targets[j] - offset) * inverse, level = low;
                if (is_even) {
                    const masks under = ~(x >= low), over = x > high;
                    const masks ends = ((masks)low & under) | ((masks)high & over);
                    level = ((reals)(((masks)x & ~(under | over)) | ends) + whole) - whole;
                } else {
                    masks steps = {0};
                    for (ptrdiff_t k = 1; k < count; k++)
                        steps += (x > middles[k]) & gaps[k];
                    level += __builtin_convertvector(steps, reals);
                }
                const reals value = scale * level + offset, error = g->weights[at + j] - value;
                const float *across = g->across + j * columns;
                for (ptrdiff_t k = j + 1; k < columns; k++) targets[k] += across[k] * error;
                targets[j] -= value;
                loss += g->costs[j] * targets[j] * targets[j];
                tried[j] = level;
            }
            int best = 0;
            for (int k = 1; k < LANES; k++) best = loss[k] < loss[best] ? k : best;
            if (first && !(loss[best] < g->losses[row])) continue;
            g->losses[row] = loss[best];
            g->choices[row] = (uint8_t)(first + best);
            for (ptrdiff_t j = 0; j < columns; j++) {
                g->chosen_levels[at + j] = (int8_t)tried[j][best];
                g->errors[at + j] = g->weights[at + j] - (scale[best] * tried[j][best] + offset[best]);
                passed[j] = targets[j][best] - above[j];
            }
        }
    }
}

#undef ROUTINE
#undef TARGET
#undef LANES
