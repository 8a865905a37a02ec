// SPDX-License-Identifier: BSD-2-Clause
/* Takes the place of symbols.c in a build without libdw, where a frame is a file and an offset. */
#include <stddef.h>

#include "describe.h"

struct symbols *symbols_open(const char *object)
{
	return NULL;
}

void symbols_describe(struct symbols *symbols, const struct return_address *address,
		      struct frames *frames)
{
}

void symbols_close(struct symbols *symbols)
{
}
