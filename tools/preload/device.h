/* SPDX-License-Identifier: BSD-2-Clause */
/* Software devices, as libibverbs describes them. A failure sets errno. */
#ifndef PRELOAD_DEVICE_H
#define PRELOAD_DEVICE_H

#include <infiniband/verbs.h>

#include "providers/soft/abi/counters.h"
#include "util/like_setting.h"
#include "view.h"

/* What a device has, which never changes. */
struct device {
	struct ibv_device *ibv;
	_Atomic int port_count; /* 0 until device_measure() */
	uint64_t node_guid;
	struct {
		int gids;
		int pkeys;
		/* See is_known_empty(). */
		atomic_int empty_from;
		atomic_uint empty_seen_ms;
	} ports[UINT8_MAX + 1];
};

/* What a path names. */
struct place {
	struct device *device;
	int port;
	int index; /* of a GID or a P_Key */
};

enum attribute {
	ATTRIBUTE_NONE,
	ATTRIBUTE_LOCAL_CPULIST,
	ATTRIBUTE_LOCAL_CPUS,
	ATTRIBUTE_XMIT_DATA,
	ATTRIBUTE_XMIT_PACKETS,
	ATTRIBUTE_RCV_DATA,
	ATTRIBUTE_RCV_PACKETS,
	/* Of the device, then of a port, then of its tables. */
	ATTRIBUTE_VENDOR,
	ATTRIBUTE_DEVICE,
	ATTRIBUTE_REVISION,
	ATTRIBUTE_FW_VER,
	ATTRIBUTE_NODE_GUID,
	ATTRIBUTE_SYS_IMAGE_GUID,
	ATTRIBUTE_STATE,
	ATTRIBUTE_PHYS_STATE,
	ATTRIBUTE_LINK_LAYER,
	ATTRIBUTE_RATE,
	ATTRIBUTE_CAP_MASK,
	ATTRIBUTE_LID,
	ATTRIBUTE_LMC,
	ATTRIBUTE_SM_LID,
	ATTRIBUTE_SM_SL,
	ATTRIBUTE_PKEY,
	ATTRIBUTE_GID,
	ATTRIBUTE_GID_TYPE,
	ATTRIBUTE_GID_NDEV,
};

/* The names that software devices have unless a file gives them others. */
static inline bool is_soft_name(const char *name)
{
	return !strncmp(name, "soft", 4) && name[4] >= '0' && name[4] <= '9';
}

/*
 * Only such a name makes us ask libibverbs, which may itself be looking for another. With a file
 * of devices it looks for none.
 */
static inline bool may_name_device(const char *name)
{
	return is_soft_name(name) || like_setting(LIKE_VARIABLE);
}

/* device.c. The array lasts, and ends with one whose ibv is NULL. */
struct device *devices_get(void);
bool device_measure(struct device *device);
/* Writes at most ATTRIBUTE_SIZE bytes. Returns their number, or -1. */
int device_show(const struct place *place, enum attribute attribute, char *text);

/* counters.c */
bool counter_read(const struct place *place, enum counter counter, uint64_t *value);

#endif
