/* The native backend's products, for the instruction set that the compiler is told of. */
#if defined(__AVX512F__) && defined(__FMA__)
#include <immintrin.h>
#define PRESK_AVX512
#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define PRESK_AVX2
#endif

#define PRESK_ROUTINES presk_baseline
#include "products.h"

void presk_product_f64(const presk_call *call) { presk_baseline.product_f64(call); }
void presk_product_f32(const presk_call *call) { presk_baseline.product_f32(call); }
void presk_pack_f64(const presk_call *call) { presk_baseline.pack_f64(call); }
void presk_pack_f32(const presk_call *call) { presk_baseline.pack_f32(call); }
void presk_grouped_f64(const presk_call *call) { presk_baseline.grouped_f64(call); }
void presk_grouped_f32(const presk_call *call) { presk_baseline.grouped_f32(call); }
void presk_emulated_f32(const presk_call *call) { presk_baseline.emulated_f32(call); }
void presk_dots_f32(const presk_call *call) { presk_baseline.dots_f32(call); }
void presk_windowed_f64(const presk_call *call) { presk_baseline.windowed_f64(call); }
void presk_windowed_f32(const presk_call *call) { presk_baseline.windowed_f32(call); }
void presk_collected_f32(const presk_call *call) { presk_baseline.collected_f32(call); }
