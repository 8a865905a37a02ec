/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A port's counters. They outlast processes, as a card's do, so they lie in a System V segment of
 * the port and the network namespace. Only a reader makes one. A context adds what it has moved
 * when CONTROL_COUNT asks it to, and when it ends.
 */
#ifndef SOFT_ABI_COUNTERS_H
#define SOFT_ABI_COUNTERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/shm.h>
#include <sys/stat.h>

#define COUNTERS_VERSION 1

enum counter {
	COUNTER_XMIT_BYTES,
	COUNTER_XMIT_PACKETS,
	COUNTER_RCV_BYTES,
	COUNTER_RCV_PACKETS,
	COUNTERS
};

struct counter_segment {
	_Atomic uint64_t identity;
	_Atomic uint64_t values[COUNTERS];
};

/* Names a port of the calling thread's network namespace. Each version has segments of its own. */
static inline uint64_t counters_identity(uint64_t node_guid, unsigned int port)
{
	struct stat namespace = { 0 };
	uint64_t hash = COUNTERS_VERSION;

	stat("/proc/thread-self/ns/net", &namespace);
	const uint64_t parts[] = { node_guid, port, namespace.st_ino };

	for (int i = 0; i < 3; i++)
		hash = (hash ^ hash >> 32 ^ parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
	return hash | 1;
}

/* Returns what the caller gives to shmdt(), or NULL. */
static inline struct counter_segment *counters_attach(uint64_t identity, bool create)
{
	struct counter_segment *segment;
	int id = shmget((key_t)(identity >> 33 | 1), sizeof(*segment),
			create ? IPC_CREAT | 0666 : 0);
	struct shmid_ds status;

	/* Another program may have chosen the same key. */
	if (id < 0 || shmctl(id, IPC_STAT, &status) || status.shm_segsz != sizeof(*segment))
		return NULL;
	segment = shmat(id, NULL, 0);
	if ((intptr_t)segment == -1)
		return NULL;
	if (create)
		atomic_compare_exchange_strong(&segment->identity, &(uint64_t){ 0 }, identity);
	if (segment->identity == identity)
		return segment;
	shmdt(segment);
	return NULL;
}

#endif
