// SPDX-License-Identifier: BSD-2-Clause
/* The cards that the model pretends to be, and their addresses. */
#include <endian.h>
#include <string.h>

#include "devices.h"

const struct device devices[DEVICE_COUNT] = {
	{ .name = "mlx5_0", .pci_id = 0x1013, .lid = 0x1a7, .write_combining = true },
	{ .name = "mlx5_1", .pci_id = 0x1017, .ethernet = true, .write_combining = true },
	/* A virtual function in a guest that cannot combine writes, so has no BlueFlame. */
	{ .name = "mlx5_2", .pci_id = 0x101e, .ethernet = true },
	{ .name = "mlx5_3",
	  .pci_id = 0x1021,
	  .lid = 0x1b3,
	  .write_combining = true,
	  .every_capability = true },
};

static const uint8_t ipv4_prefix[12] = { [10] = 0xff, [11] = 0xff };

bool gid_is_ipv4(const uint8_t gid[16])
{
	return !memcmp(gid, ipv4_prefix, sizeof(ipv4_prefix));
}

bool gid_is_multicast(const uint8_t gid[16])
{
	return gid_is_ipv4(gid) ? gid[12] >> 4 == 0xe : gid[0] == 0xff;
}

static uint8_t ordinal(const struct device *device)
{
	return device - devices + 1;
}

uint64_t device_guid(const struct device *device)
{
	return UINT64_C(0x00005efffe005300) | ordinal(device);
}

void device_mac(const struct device *device, uint8_t mac[6])
{
	const uint8_t own[6] = { 0x02, 0x00, 0x5e, 0x00, 0x53, ordinal(device) };

	memcpy(mac, own, sizeof(own));
}

/* Ethernet lists each address twice, for RoCE v1 and v2: link-local first, then IPv4. */
bool device_gid(const struct device *device, unsigned int index, struct gid_entry *entry)
{
	const uint8_t ipv4[4] = { 192, 0, 2, ordinal(device) };
	uint64_t interface = htobe64(device_guid(device));

	*entry = (struct gid_entry){ 0 };
	if (index >= (device->ethernet ? 4 : 1))
		return false;

	entry->roce_v2 = index % 2;
	if (index < 2) {
		entry->raw[0] = 0xfe;
		entry->raw[1] = 0x80;
		memcpy(entry->raw + 8, &interface, sizeof(interface));
	} else {
		memcpy(entry->raw, ipv4_prefix, sizeof(ipv4_prefix));
		memcpy(entry->raw + 12, ipv4, sizeof(ipv4));
	}
	return true;
}

bool device_has_gid(const struct device *device, const uint8_t gid[16])
{
	struct gid_entry entry;

	for (unsigned int index = 0; device_gid(device, index, &entry); index++)
		if (!memcmp(entry.raw, gid, sizeof(entry.raw)))
			return true;
	return false;
}

void device_resolve(const struct device *device, const uint8_t gid[16], uint8_t mac[6])
{
	if (device_has_gid(device, gid)) {
		device_mac(device, mac);
		return;
	}
	/* A multicast group, or a neighbour that answers discovery and nothing else. */
	mac[0] = mac[1] = gid_is_multicast(gid) ? 0x33 : 0x06;
	memcpy(mac + 2, gid + 12, 4);
}
