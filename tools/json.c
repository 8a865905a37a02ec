/* SPDX-License-Identifier: BSD-2-Clause */
/* --json output, through json-c. */
#include <err.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include <json_object.h>

#include "common.h"
#include "json.h"

static bool enabled;
static struct json_object *open_values[16];
static size_t depth;

void json_enable(void)
{
	enabled = true;
}

bool json_is_built_in(void)
{
	return true;
}

bool json_enabled(void)
{
	return enabled;
}

static _Noreturn void out_of_memory(void)
{
	errx(EXIT_FAILURE, "no memory for the JSON output");
}

static void add(const char *key, struct json_object *value)
{
	struct json_object *parent = depth ? open_values[depth - 1] : NULL;

	if (!value)
		out_of_memory();
	if (parent && (json_object_is_type(parent, json_type_array)
			       ? json_object_array_add(parent, value)
			       : json_object_object_add(parent, key, value)))
		out_of_memory();
}

static void descend(const char *key, struct json_object *value)
{
	if (depth == ARRAY_SIZE(open_values))
		errx(EXIT_FAILURE, "the JSON output nests too deeply");
	add(key, value);
	open_values[depth++] = value;
}

void json_open_object(const char *key)
{
	if (enabled)
		descend(key, json_object_new_object());
}

void json_open_list(const char *key)
{
	if (enabled)
		descend(key, json_object_new_array());
}

void json_close(void)
{
	const char *text;

	if (!enabled || --depth)
		return;
	text = json_object_to_json_string_ext(open_values[0], JSON_C_TO_STRING_NOSLASHESCAPE);
	if (!text)
		out_of_memory();
	puts(text);
	json_object_put(open_values[0]);
}

void json_number(const char *key, uint64_t value)
{
	if (enabled)
		add(key, json_object_new_uint64(value));
}

void json_string(const char *key, const char *value)
{
	if (enabled)
		add(key, json_object_new_string(plain_text(value).text));
}

static bool is_utf8(const char *text)
{
	locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), before;
	bool valid;

	if (!utf8)
		return false;
	before = uselocale(utf8);
	valid = mbstowcs(NULL, text, 0) != (size_t)-1;
	uselocale(before);
	freelocale(utf8);
	return valid;
}

void json_text(const char *key, const char *value)
{
	if (enabled && is_utf8(value))
		add(key, json_object_new_string(value));
	else
		json_string(key, value);
}
