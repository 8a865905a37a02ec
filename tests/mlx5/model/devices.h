/* SPDX-License-Identifier: BSD-2-Clause */
/* The cards that the model pretends to be. Each has one port, cabled to nothing but itself. */
#ifndef MODEL_DEVICES_H
#define MODEL_DEVICES_H

#include <stdbool.h>
#include <stdint.h>

#define DEVICE_COUNT 4
#define GID_TABLE_LENGTH 8
#define PKEY_TABLE_LENGTH 4
#define DEFAULT_PKEY 0xffff

struct device {
	const char *name;
	uint16_t pci_id;
	uint16_t lid; /* zero on Ethernet */
	bool ethernet;
	bool write_combining;
	/* Reports all that a real card does, though the model carries out no more than usual. */
	bool every_capability;
};

struct gid_entry {
	uint8_t raw[16];
	bool roce_v2;
};

extern const struct device devices[DEVICE_COUNT];

uint64_t device_guid(const struct device *device);
void device_mac(const struct device *device, uint8_t mac[6]);
/* False for an empty slot. */
bool device_gid(const struct device *device, unsigned int index, struct gid_entry *entry);
bool device_has_gid(const struct device *device, const uint8_t gid[16]);
/* The MAC that neighbour discovery would find for @gid. */
void device_resolve(const struct device *device, const uint8_t gid[16], uint8_t mac[6]);
bool gid_is_ipv4(const uint8_t gid[16]);
bool gid_is_multicast(const uint8_t gid[16]);

#endif
