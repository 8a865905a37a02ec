// SPDX-License-Identifier: BSD-2-Clause
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <infiniband/provider.h>

#include "providers/soft/os/setting.h"

int setting_choice(const char *name, const char *const *words, const char *valid)
{
	const char *text = secure_getenv(name) ?: "";
	size_t length;

	while (isspace((unsigned char)*text))
		text++;
	for (length = strlen(text); length && isspace((unsigned char)text[length - 1]);)
		length--;
	for (int i = 0; words[i]; i++)
		if (!length || (strlen(words[i]) == length && !strncasecmp(text, words[i], length)))
			return i;
	return anyverbs_fail(EINVAL, "%s is \"%.40s\", but must be %s", name, text, valid);
}

int setting_switch(const char *name, bool *on)
{
	int choice = setting_choice(name, (const char *[]){ "on", "off", NULL }, "on or off");

	*on = !choice;
	return choice < 0 ? choice : 0;
}
