/* SPDX-License-Identifier: BSD-2-Clause */
/* What a lane publishes so that a peer can wake its program. See shm/wake.h. */
#ifndef SOFT_ABI_WAKE_H
#define SOFT_ABI_WAKE_H

#include <stdatomic.h>
#include <stdint.h>

/* A struct hello with this magic brings a completion channel, and has its serial for a number. */
#define CHANNEL_MAGIC 0x656b6177 /* "wake" */

enum wake_bits {
	WAKE_ON_REQUEST = 1 << 0,
	WAKE_ON_ACK = 1 << 1,
	WAKE_CLAIMED = 1 << 2, /* by the peer, who leaves only the bit above that applied */
	WAKE_STEP = 1 << 3,    /* the rest counts the offers */
};

/* The other fields change only while state is 0. */
struct wake_words {
	_Atomic uint32_t state;
	_Atomic uint32_t channel;  /* the serial of the one to signal */
	_Atomic uint32_t qps;	   /* the request's target, and above it its source */
	_Atomic uint32_t psn;	   /* the request's */
	_Atomic uint32_t position; /* of the entry whose ACK it is */
};

#endif
