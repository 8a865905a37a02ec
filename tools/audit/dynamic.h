/* SPDX-License-Identifier: BSD-2-Clause */
/* What the dynamic section of a loaded object says. */
#ifndef TOOLS_AUDIT_DYNAMIC_H
#define TOOLS_AUDIT_DYNAMIC_H

#include <link.h>

#include "runtime.h"

/* These give 0 or NULL if there is no entry with @tag. */
uintptr_t dynamic_value(const struct link_map *object, long tag);
const void *dynamic_pointer(const struct link_map *object, long tag);

/* Whether @object needs, of the library @file, a symbol version that begins with @prefix. */
bool needs_version(const struct link_map *object, const char *file, const char *prefix);
bool defines_version(const struct link_map *object, const char *prefix);

#endif
