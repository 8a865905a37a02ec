/* SPDX-License-Identifier: BSD-2-Clause */
/* The protocol between two processes of one host, on an abstract SOCK_SEQPACKET socket. */
#ifndef LIBRDMACM_SOFT_UNIX_H
#define LIBRDMACM_SOFT_UNIX_H

#include "librdmacm/mad.h"

/* Then the port space in hexadecimal, '/', and the address: "any:PORT" for both families. */
#define UNIX_NAME_PREFIX "anyverbs/cm/"

#define FRAME_MAGIC 0x4d435641 /* "AVCM" */
#define FRAME_VERSION 1

enum frame_kind {
	FRAME_MAD = 1,
	FRAME_LISTENER_CLOSED = 2, /* the listener that accepted this socket has closed */
	FRAME_BAD_VERSION = 3, /* the sender speaks only the version in this frame, and closes */
	FRAME_NO_ROOM =
		4, /* the sender lives, but closes this socket: connect again to send more */
};

/* Every version starts with the magic and its number, in host order. */
struct frame {
	uint32_t magic;
	uint16_t version;
	uint16_t kind;
	uint8_t mad[MAD_SIZE];
};

#endif
