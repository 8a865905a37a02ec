/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * With an audit library, glibc fixes the size of static TLS before it has seen the program's
 * libraries. One that needs much, as jemalloc and ThreadSanitizer do, would then fail to load.
 */
#ifndef TOOLS_AUDIT_STATIC_TLS_H
#define TOOLS_AUDIT_STATIC_TLS_H

#include <link.h>

void static_tls_begin(void);
/*
 * For the program and each library that it starts with. If there is too little room, this executes
 * the program again with more. None of the program's code has run by then.
 */
void static_tls_add(const struct link_map *object);

#endif
