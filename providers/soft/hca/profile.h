/* SPDX-License-Identifier: BSD-2-Clause */
/* What a device is: its identity, ports and limits, as data. */
#ifndef SOFT_HCA_PROFILE_H
#define SOFT_HCA_PROFILE_H

#include <stdbool.h>

#include <infiniband/verbs.h>

/* What the code has room for. No profile may ask for more. */
#define MAX_SGES 32
#define MAX_RD_ATOMIC 128
#define MAX_GIDS 256 /* sgid_index has eight bits */
#define MAX_MCAST_QP_ATTACH 256
#define MAX_DEVICES 64
#define MAX_PORTS 8

/* The order of an Ethernet port's GIDs. soft0 has neither: a RoCE v2 GID for each address. */
struct gid_layout {
	/* How often the port's link-local GID comes before the first IPv4 address. */
	uint8_t leading;
	/* Each is there twice: as RoCE v1 at an even index, and as v2 at the next. */
	bool paired;
};

#define QP_TYPE_BIT(type) (1U << IBV_QPT_##type)

struct profile {
	char name[IBV_SYSFS_NAME_MAX];
	/* The profiles of all devices are one array. */
	unsigned int index;
	unsigned int count;
	/* What queries answer, apart from the GUIDs, fw_ver and the ports' LIDs. */
	struct ibv_device_attr_ex device;
	/* As many as phys_port_cnt. One whose state is IBV_PORT_DOWN never comes up. */
	struct ibv_port_attr ports[MAX_PORTS];
	struct gid_layout gid_layouts[MAX_PORTS];
	uint16_t pkey;
	uint32_t max_inline_data;
	uint32_t comp_vectors;
	uint32_t qp_types;		       /* of RC, UC and UD; XRC has a flag of the device */
	bool has_placement;		       /* flush and atomic write */
	const struct description *description; /* where the values come from, or NULL */
};

extern const struct profile soft0_profile;

#endif
