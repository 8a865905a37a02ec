/* SPDX-License-Identifier: BSD-2-Clause */
/* What the kernel knows of the first hop to an address. */
#ifndef SOFT_OS_NEIGHBOUR_H
#define SOFT_OS_NEIGHBOUR_H

#include <net/if.h>
#include <stdbool.h>
#include <stdint.h>

/* An IPv4 address takes the first four bytes, here and below. */
struct next_hop {
	uint8_t address[16];
	uint32_t ifindex;
	bool unresolved; /* ARP or neighbour discovery has had no answer */
};

/* By the interface @ifindex, or with 0 by any. False if there is no route. */
bool next_hop_find(int family, const uint8_t *from, const uint8_t *to, uint32_t ifindex,
		   struct next_hop *hop);
bool interface_has_ipv4_route(uint32_t ifindex, const uint8_t *from, const uint8_t *to);
/* True only if that is certain. Then @name is set. */
bool interface_is_down(uint32_t ifindex, char name[IF_NAMESIZE]);

#endif
