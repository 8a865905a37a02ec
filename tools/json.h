/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A tool's --json output, built from the top down. Until json_enable() the other calls do nothing,
 * so one walk over the data can serve both forms of output. In a list, @key is ignored.
 */
#ifndef TOOLS_JSON_H
#define TOOLS_JSON_H

#include <stdbool.h>
#include <stdint.h>

/* Ends the program, with the reason, if it was built without json-c. */
void json_enable(void);
bool json_is_built_in(void);
bool json_enabled(void);

void json_open_object(const char *key);
void json_open_list(const char *key);
/* Closing the outermost object prints it, on one line. */
void json_close(void);

void json_number(const char *key, uint64_t value);
/* Each byte that is not printable ASCII becomes \xNN. */
void json_string(const char *key, const char *value);
/* For paths and the like, of any length. Only what is not UTF-8 is changed in that way. */
void json_text(const char *key, const char *value);

#endif
