/* SPDX-License-Identifier: BSD-2-Clause */
/* The invariant CRC that ends a RoCE v2 packet. @bytes run from the BTH to the end of the ICRC. */
#ifndef SOFT_FORMAT_ICRC_H
#define SOFT_FORMAT_ICRC_H

#include "providers/soft/format/ip_udp.h"

#ifdef WITHOUT_LIBDEFLATE
#define ICRC_AVAILABLE false
#else
#define ICRC_AVAILABLE true
#endif
#define ICRC_UNAVAILABLE_REASON \
	"this anyverbs was built without libdeflate, which RoCE's checksum needs"

/* Ethernet's CRC-32, continued from @crc. */
uint32_t crc32_update(uint32_t crc, const uint8_t *bytes, size_t size);
/* Fills in the last four bytes. @id is the identification that IPv4 will give the packet. */
void icrc_write(const struct ip_udp *ip, uint16_t id, uint8_t *bytes, size_t size);
/*
 * The ICRC covers IPv4's identification, which a UDP socket does not show. Returns the one that
 * makes it right, or -1 if none does. A right @guess saves time.
 */
int icrc_check(const struct ip_udp *ip, uint16_t guess, const uint8_t *bytes, size_t size);

#endif
