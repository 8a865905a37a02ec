/* SPDX-License-Identifier: BSD-2-Clause */
/* ibv_devinfo's fields, as JSON or as text. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "report.h"

static const char tabs[] = "\t\t\t\t\t\t\t\t";
static int label_indent, value_stop;

const char *name_of(const struct named *table, uint64_t value, const char *otherwise)
{
	for (; table->name; table++)
		if (table->value == value)
			return table->name;
	return otherwise;
}

void report_layout(int indent, int stop)
{
	label_indent = indent;
	value_stop = stop;
}

void report_text(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (!json_enabled())
		vprintf(format, arguments);
	va_end(arguments);
}

static void print_field(const char *label, const char *value)
{
	int padding = value_stop - label_indent - (int)(strlen(label) + 1) / 8;

	report_text("%.*s%s:%.*s%s\n", label_indent, tabs, label, max(padding, 1), tabs, value);
}

/* A few labels have spaces, which no key has. */
static struct anyverbs_text key_for(const char *label)
{
	struct anyverbs_text key = plain_text(label);

	for (char *space = key.text; (space = strchr(space, ' '));)
		*space = '_';
	return key;
}

void report_string(const char *label, const char *value)
{
	print_field(label, plain_text(value).text);
	json_string(label, value);
}

void report_number(const char *label, uint64_t value, const char *format, ...)
{
	va_list arguments;
	char text[64];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	print_field(label, text);
	json_number(key_for(label).text, value);
}

void report_choice(const char *label, const char *name, int value)
{
	char text[64];

	snprintf(text, sizeof(text), "%s (%d)", name, value);
	print_field(label, text);
	json_string(label, name);
}

void report_flags(const char *key, uint64_t flags, const struct named *names)
{
	char unknown[48];

	json_open_list(key);
	for (; names->name; names++) {
		if (!(flags & names->value))
			continue;
		flags &= ~names->value;
		report_text("\t\t\t\t\t%s\n", names->name);
		json_string(NULL, names->name);
	}
	if (flags) {
		snprintf(unknown, sizeof(unknown), "0x%" PRIX64, flags);
		report_text("\t\t\t\t\tUnknown flags: %s\n", unknown);
		json_string(NULL, unknown);
	}
	json_close();
}
