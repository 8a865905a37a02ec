/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes the place of json.c in a build without json-c, where output is always text. */
#include <err.h>

#include "json.h"

void json_enable(void)
{
	errx(2, "this build has no --json: install libjson-c-dev (Debian) or json-c-devel "
		"(Fedora), and build again");
}

bool json_is_built_in(void)
{
	return false;
}

bool json_enabled(void)
{
	return false;
}

void json_open_object(const char *key)
{
}

void json_open_list(const char *key)
{
}

void json_close(void)
{
}

void json_number(const char *key, uint64_t value)
{
}

void json_string(const char *key, const char *value)
{
}

void json_text(const char *key, const char *value)
{
}
