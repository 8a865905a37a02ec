// SPDX-License-Identifier: BSD-2-Clause
#include <endian.h>

#include "providers/soft/format/icrc.h"
#include "providers/soft/format/roce_packet.h"

#define SHORT_PACKET 64		   /* copying it costs less than a second call for its CRC */
#define CRC_POLYNOMIAL 0xedb88320U /* bit 31 stands for x^0, here and below */

static uint32_t icrc_of(const struct ip_udp *ip, uint16_t id, const uint8_t *bytes, size_t size)
{
	/* Ones stand in for the LRH. */
	uint8_t front[8 + IP_UDP_MAX_BYTES + SHORT_PACKET], *bth;
	size_t covered = size - ICRC_BYTES, copied = covered <= SHORT_PACKET ? covered : BTH_BYTES;
	uint32_t crc;

	memset(front, 0xff, 8);
	bth = front + 8 + ip_udp_write_masked(ip, id, size, front + 8);
	memcpy(bth, bytes, copied);
	bth[4] = 0xff; /* FECN, BECN and reserved bits */
	crc = crc32_update(0, front, bth + copied - front);
	return copied == covered ? crc : crc32_update(crc, bytes + copied, covered - copied);
}

void icrc_write(const struct ip_udp *ip, uint16_t id, uint8_t *bytes, size_t size)
{
	uint32_t crc = htole32(icrc_of(ip, id, bytes, size));

	memcpy(bytes + size - ICRC_BYTES, &crc, ICRC_BYTES);
}

/* Of polynomials, modulo the CRC's. */
static uint32_t crc32_multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= a >> 31 ? b : 0;
		b = b >> 1 ^ (b & 1 ? CRC_POLYNOMIAL : 0);
	}
	return product;
}

/* The change to a word that would, @bytes later, have changed the CRC by @difference. */
static uint32_t crc32_unshift(uint32_t difference, size_t bytes)
{
	uint32_t factor = CRC_POLYNOMIAL << 1 | 1; /* 1/x */

	for (size_t bits = 8 * bytes; bits; bits >>= 1) {
		if (bits & 1)
			difference = crc32_multiply(difference, factor);
		factor = crc32_multiply(factor, factor);
	}
	return difference;
}

int icrc_check(const struct ip_udp *ip, uint16_t guess, const uint8_t *bytes, size_t size)
{
	uint32_t difference;

	if (size < BTH_BYTES + ICRC_BYTES)
		return -1;
	memcpy(&difference, bytes + size - ICRC_BYTES, ICRC_BYTES);
	difference = le32toh(difference) ^ icrc_of(ip, guess, bytes, size);
	if (!difference)
		return guess;
	if (!gid_is_ipv4(&ip->destination))
		return -1;
	/* The word is the identification and then the flags, which we did know. */
	difference = crc32_unshift(difference, 16 + 8 + size - ICRC_BYTES);
	return difference >> 16 ? -1 : guess ^ __builtin_bswap16(difference);
}
