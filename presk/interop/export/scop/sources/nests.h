/* Each nest takes its inputs, its outputs, and then room for the values in between. */
#ifndef PRESK_NESTS_H
#define PRESK_NESTS_H

#include <stdint.h>

@nests@

#endif
