/* SPDX-License-Identifier: BSD-2-Clause */
/* What every tool needs. */
#ifndef TOOLS_COMMON_H
#define TOOLS_COMMON_H

#include <net/if.h>

#include <infiniband/anyverbs.h>

#include "util/compiler.h"

/* What getopt_long() returns for --json. */
#define OPTION_JSON 0x100

/* @string with each byte that is not printable ASCII as \xNN, for names that come from outside. */
struct anyverbs_text plain_text(const char *string);

/* Such as "0200:00ff:fe00:0000", or without the colons. */
struct anyverbs_text guid_text(__be64 guid, bool colons);

/* The name of @entry's network interface, if it has one. A borrowed device's is the lender's. */
bool gid_interface(struct ibv_context *context, const struct ibv_gid_entry *entry,
		   char name[IF_NAMESIZE]);

/* Ends the program with @status and the library's reason. */
_Noreturn void die_of_verb(int status);

/* These end the program with @status on failure. A NULL @name finds the first device. */
struct ibv_device **list_devices(int *count, int status);
struct ibv_device **find_device(struct ibv_device **list, const char *name, int status);

/* Ends the program if what it printed could not be written. */
void flush_output(void);

#endif
