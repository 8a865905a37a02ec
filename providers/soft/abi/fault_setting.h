/* SPDX-License-Identifier: BSD-2-Clause */
/* The language of faults. The provider and the anyverbs tool share this one parser. */
#ifndef SOFT_ABI_FAULT_SETTING_H
#define SOFT_ABI_FAULT_SETTING_H

#include <infiniband/anyverbs.h>

#define UNPLUGGED_COMPLAINT "its device is unplugged, until it is opened again"
#define FAULT_VARIABLE "ANYVERBS_SOFT_FAULT"

#define MAX_SETTING 1024 /* bytes, with the final NUL */
#define MAX_FAULTS 32
#define EVERY_QP 0
#define CERTAIN 1000000 /* a chance is in millionths */

enum fault_kind {
	FAULT_PORT,	/* value: whether it goes down */
	FAULT_LOSE,	/* value: the chance */
	FAULT_LOSE_ACK, /* likewise */
	FAULT_LOSE_CM,	/* likewise */
	FAULT_DELAY,	/* from value to longest, in nanoseconds */
	FAULT_UNPLUG,	/* the last of those that stay in force */
	FAULT_QP,	/* value: its number, or EVERY_QP */
	FAULT_REQUEST,	/* value: which, from 1 */
	FAULT_ALLOC,	/* value: which, from 1 */
	FAULT_SEED,
	FAULT_CLEAR,
};

struct fault {
	enum fault_kind kind;
	enum ibv_wc_status status;
	uint64_t value;
	uint64_t longest;
	/* When it strikes. With neither, at once. */
	uint64_t after_nanoseconds;
	uint64_t at_request;
	char text[128];	       /* in lower case, without spaces */
	uint8_t device_length; /* of the name that text begins with, or 0 for every device */
	uint8_t port;	       /* or 0 for every port */
};

struct setting {
	struct fault faults[MAX_FAULTS];
	unsigned int count;
};

/* Whether @fault names the device that has the first @length bytes of @name, or names none. */
bool fault_is_for(const struct fault *fault, const char *name, size_t length);

/* Returns false with @complaint, which quotes @text as it is and names the valid forms. */
bool setting_parse(const char *text, struct setting *setting, struct anyverbs_text *complaint);

#endif
