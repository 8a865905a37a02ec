/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * ibv_devinfo's fields, as JSON or as the tabbed text that scripts parse. The text's labels,
 * columns and number formats are an interface, irregular as they are.
 */
#ifndef TOOLS_REPORT_H
#define TOOLS_REPORT_H

#include "common.h"
#include "json.h"

/* A table of these ends with a NULL name. */
struct named {
	uint64_t value;
	const char *name;
};

const char *name_of(const struct named *table, uint64_t value, const char *otherwise);

/* Fields that follow have @indent tabs before the label, and their values at tab stop @stop. */
void report_layout(int indent, int stop);

/* Text alone, and exactly as given. */
void report_text(const char *format, ...) PRINTF(1, 2);

void report_string(const char *label, const char *value);
/* JSON gets @value, and text the formatted rest. */
void report_number(const char *label, uint64_t value, const char *format, ...) PRINTF(3, 4);
/* "NAME (value)" in text; the name in JSON. */
void report_choice(const char *label, const char *name, int value);
/* A line for each bit in text; a list in JSON. */
void report_flags(const char *key, uint64_t flags, const struct named *names);

#define REPORT_DECIMAL(attr, field) \
	report_number(#field, (attr)->field, "%lld", (long long)(attr)->field)
#define REPORT_HEX(attr, field, digits) \
	report_number(#field, (attr)->field, "0x%0*llx", digits, (unsigned long long)(attr)->field)

/* describe_device.c */
void describe_device(struct ibv_context *context, const struct ibv_device_attr_ex *attr,
		     bool verbose);

/* describe_port.c. Returns 0, or -1 with the library's reason. */
int describe_port(struct ibv_context *context, uint8_t port, bool verbose);

#endif
