/* SPDX-License-Identifier: BSD-2-Clause */
/* ANYVERBS_NET_WAIT: how long a silent process of another host is waited for. */
#ifndef UTIL_NET_WAIT_H
#define UTIL_NET_WAIT_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "util/compiler.h"

#define NET_WAIT_NAME "ANYVERBS_NET_WAIT"
#define NET_WAIT_VALUES "off, forever, or a whole number of up to 9 digits with ms, s, min or h"

/* In milliseconds: INT64_MAX for ever, and -1 for a value that is not valid. */
static inline int64_t net_wait_ms(void)
{
	static const struct {
		const char *name;
		int64_t ms;
	} units[] = { { "", 1000 },   { "ms", 1 },	{ "s", 1000 },
		      { "m", 60000 }, { "min", 60000 }, { "h", 3600000 } };
	const char *text = secure_getenv(NET_WAIT_NAME) ?: "";
	char digits[10] = "", word[9] = "", more;
	int used = 0;

	sscanf(text, " %9[0123456789]%n", digits, &used);
	if (sscanf(text + used, "%8s %c", word, &more) == 2)
		return -1;
	if (!used && !strcasecmp(word, "forever"))
		return INT64_MAX;
	if (!used)
		return !word[0] || !strcasecmp(word, "off") ? 0 : -1;
	for (size_t i = 0; i < ARRAY_SIZE(units); i++)
		if (!strcasecmp(word, units[i].name))
			return strtol(digits, NULL, 10) * units[i].ms;
	return -1;
}

#endif
