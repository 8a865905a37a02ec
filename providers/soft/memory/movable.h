/* SPDX-License-Identifier: BSD-2-Clause */
/* Which whole pages can be given other pages in their place. Each returns NULL, or why not. */
#ifndef SOFT_MEMORY_MOVABLE_H
#define SOFT_MEMORY_MOVABLE_H

#include <stdint.h>

const char *obstacle_to_moving(uintptr_t start, uintptr_t end);
const char *obstacle_to_moving_back(uintptr_t start, uintptr_t end);

#endif
