/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether the user has described the devices that there are to be. */
#ifndef UTIL_LIKE_SETTING_H
#define UTIL_LIKE_SETTING_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define LIKE_VARIABLE "ANYVERBS_LIKE"
#define LIKE_NOTICE_VARIABLE "ANYVERBS_LIKE_NOTICE"
#define DEVICES_VARIABLE "ANYVERBS_SOFT_DEVICES"

#define BLANKS " \t\r\n"

static inline bool is_blank(const char *text)
{
	return !text[strspn(text, BLANKS)];
}

/* The value of one of those variables, or NULL. */
static inline const char *like_setting(const char *variable)
{
	const char *text = secure_getenv(variable);

	return text && !is_blank(text) ? text : NULL;
}

#endif
