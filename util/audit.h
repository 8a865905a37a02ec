/* SPDX-License-Identifier: BSD-2-Clause */
/* Under anyverbs run, whoever asks the loader for a libibverbs gets ours, unless it says this. */
#ifndef UTIL_AUDIT_H
#define UTIL_AUDIT_H

#define AUDIT_LIBRARY "libanyverbs-audit.so"

/*
 * In place of the last slash of a path, it asks for that very file. The loader's record of who
 * called dlopen() would not do: under a sanitizer, that is the sanitizer's runtime.
 */
#define AUDIT_EXEMPT "/././"

#endif
