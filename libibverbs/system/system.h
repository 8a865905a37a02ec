/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Devices that the system's libibverbs drives, in the same process as ours.
 *
 * Their devices, contexts and objects are that library's own, with nothing of ours in front. It
 * and its providers bind to our exports, so every call that they make comes back through here.
 */
#ifndef LIBIBVERBS_SYSTEM_SYSTEM_H
#define LIBIBVERBS_SYSTEM_SYSTEM_H

#include <infiniband/provider.h>

/* Our side of each verb in exports.h. */
#define VERB(convention, type, name, ...) __typeof__(name) own_##name;
#define BARE_VERB(type, name, ...) __typeof__(name) own_##name;
#include "libibverbs/system/exports.h"
#undef VERB
#undef BARE_VERB

/* The system's side. A verb that its release lacks is NULL, as all are until it is loaded. */
struct system_verbs {
#define VERB(convention, type, name, ...) __typeof__(name) *(name);
#define BARE_VERB(type, name, ...) __typeof__(name) *(name);
#include "libibverbs/system/exports.h"
#undef VERB
#undef BARE_VERB
	__typeof__(ibv_get_device_list) *ibv_get_device_list;
	__typeof__(ibv_free_device_list) *ibv_free_device_list;
	__typeof__(ibv_import_device) *ibv_import_device;
	__typeof__(ibv_fork_init) *ibv_fork_init;
	int (*ibv_read_sysfs_file)(const char *dir, const char *file, char *buf, size_t size);
};

extern struct system_verbs system_verbs;

/* search.c */

/* Writes the path of the libibverbs that the program would have had without us, of PATH_MAX. */
int system_search(char *path);

/* load.c */

/* Loads the library at its first call. A failure is final, and leaves its reason at each call. */
int system_load(void);
const char *system_path(void);

/* Each returns an error pointer for a failure. */
struct ibv_device **system_get_device_list(void);
struct ibv_context *system_import_device(int cmd_fd);
void system_free_device_list(struct ibv_device **list);
/* Does nothing before the library is loaded. */
int system_fork_init(void);

/* forward.c */

/* Whether this thread is inside the system's library, which is then the caller of a verb. */
extern __thread bool system_is_calling;

/* buffer.c */

/* The context of a buffer that is the system's, and NULL for one of ours. */
struct ibv_context *system_buf_context(const struct ibv_buf *buf);

#endif
