/* The native backend's elementary functions, as symbols to link. Kernels inline the same code. */
#pragma GCC diagnostic ignored "-Wunused-function" /* Shared headers are pasted in whole. */
#include "strict.h"
#define presk_exp inline_exp
#define presk_log inline_log
#define presk_tanh inline_tanh
#define presk_sin inline_sin
#define presk_cos inline_cos
#define presk_erf inline_erf
#define presk_expf inline_expf
#define presk_logf inline_logf
#define presk_tanhf inline_tanhf
#define presk_sinf inline_sinf
#define presk_cosf inline_cosf
#define presk_erff inline_erff
#include "elementary.h"

#define LINKED(name)                                                                              \
    double linked_##name(double x) __asm__(SYMBOL(__USER_LABEL_PREFIX__) "presk_" #name);         \
    float linked_##name##f(float x) __asm__(SYMBOL(__USER_LABEL_PREFIX__) "presk_" #name "f");    \
    double linked_##name(double x) { return inline_##name(x); }                                   \
    float linked_##name##f(float x) { return inline_##name##f(x); }
#define SYMBOL(prefix) QUOTED(prefix)
#define QUOTED(text) #text

LINKED(exp)
LINKED(log)
LINKED(tanh)
LINKED(sin)
LINKED(cos)
LINKED(erf)
