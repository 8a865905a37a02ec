/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the output of ibv_devinfo, as people paste it. */
#ifndef SOFT_HCA_DEVINFO_H
#define SOFT_HCA_DEVINFO_H

#include "providers/soft/hca/fields.h"

struct value {
	uint64_t number;
	const char *file; /* NULL if no line gives it */
	unsigned int line;
};

/* What the text says of one device. */
struct description {
	char name[IBV_SYSFS_NAME_MAX];
	unsigned int last_port;
	/* By port. Row 0 is for the device's own fields. */
	struct value values[1 + MAX_PORTS][FIELDS];
};

struct descriptions {
	struct description *devices; /* for free(), after a failure too */
	unsigned int count;
};

/* Each returns 0 or a negative errno. The values point to @file, which names the text. */
int devinfo_parse(const char *file, const char *text, size_t size, struct descriptions *result);
int devinfo_read(const char *file, struct descriptions *result);

#endif
