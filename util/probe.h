/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The MAD by which a connection manager asks another host whether a process still lives there.
 * librdmacm asks, and soft0 answers in whichever process reads the packet.
 *
 * It is a Get of a vendor's class, which a kernel answers with "unsupported" and otherwise ignores.
 */
#ifndef UTIL_PROBE_H
#define UTIL_PROBE_H

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define PROBE_BYTES 256
#define PROBE_CLASS 0x0f
#define PROBE_VERSION 1
#define PROBE_ATTRIBUTE 0xff41
#define PROBE_METHOD_GET 0x01
#define PROBE_METHOD_GET_RESPONSE 0x81

/*
 * A connection manager has a random process ID, and for as long as it lives it locks that byte of
 * PROCESS_LOCK_FILE, counted from FIRST_PROCESS_LOCK.
 */
#define PROCESS_LOCK_FILE "/proc/thread-self/ns/net"
#define FIRST_PROCESS_LOCK (INT64_C(1) << 61)
#define PROCESS_ANY 0
#define PROCESS_UNLOCKED 1 /* could take no lock, so no neighbour can tell */

enum probe_answer {
	PROBE_PRESENT, /* or not known to be absent */
	PROBE_ABSENT,
	/* The asker's own host makes these out of ICMP errors. */
	PROBE_PORT_UNREACHABLE,
	PROBE_HOST_UNREACHABLE,
};

struct probe {
	bool is_response;
	uint8_t answer;
	uint32_t process;
	/* The asker's CLOCK_MONOTONIC, in ns, at a moment when the answer was or became true. */
	uint64_t time;
};

struct probe_mad {
	uint8_t base_version;
	uint8_t class;
	uint8_t class_version;
	uint8_t method;
	uint32_t status;
	uint64_t transaction;
	uint16_t attribute;
	uint16_t reserved;
	uint32_t modifier;
	uint8_t answer;
	uint8_t unused[PROBE_BYTES - 25];
};

static inline void probe_encode(const struct probe *probe, uint8_t bytes[PROBE_BYTES])
{
	const struct probe_mad mad = {
		.base_version = 1,
		.class = PROBE_CLASS,
		.class_version = PROBE_VERSION,
		.method = probe->is_response ? PROBE_METHOD_GET_RESPONSE : PROBE_METHOD_GET,
		.transaction = htobe64(probe->time),
		.attribute = htobe16(PROBE_ATTRIBUTE),
		.modifier = htobe32(probe->process),
		.answer = probe->answer,
	};

	memcpy(bytes, &mad, PROBE_BYTES);
}

/* False for any other MAD. */
static inline bool probe_decode(const uint8_t bytes[PROBE_BYTES], struct probe *probe)
{
	struct probe_mad mad;

	memcpy(&mad, bytes, PROBE_BYTES);
	*probe = (struct probe){ mad.method == PROBE_METHOD_GET_RESPONSE,
				 mad.status ? PROBE_PRESENT : mad.answer, be32toh(mad.modifier),
				 be64toh(mad.transaction) };
	return mad.base_version == 1 && mad.class == PROBE_CLASS &&
	       mad.class_version == PROBE_VERSION && be16toh(mad.attribute) == PROBE_ATTRIBUTE &&
	       (probe->is_response || mad.method == PROBE_METHOD_GET);
}

#endif
