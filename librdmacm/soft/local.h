/* SPDX-License-Identifier: BSD-2-Clause */
/* The protocol between two processes of one host, on an abstract SOCK_SEQPACKET socket. */
#ifndef LIBRDMACM_SOFT_LOCAL_H
#define LIBRDMACM_SOFT_LOCAL_H

#include "librdmacm/soft/mad.h"

/* Then the port space in hexadecimal, '/', and the address: "any:PORT" for both families. */
#define LOCAL_NAME_PREFIX "anyverbs/cm/"

#define LOCAL_MAGIC 0x4d435641 /* "AVCM" */
#define LOCAL_VERSION 1

enum frame_kind {
	FRAME_MAD = 1,
	FRAME_RETIRED = 2, /* the listener that this link was made for has closed */
	FRAME_REFUSED = 3, /* the sender speaks only the version in this frame, and hangs up */
};

/* Every version starts with the magic and its number, in host order. */
struct frame {
	uint32_t magic;
	uint16_t version;
	uint16_t kind;
	uint8_t mad[MAD_SIZE];
};

#endif
