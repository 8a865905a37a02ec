/* SPDX-License-Identifier: BSD-2-Clause */
/* InfiniBand's connection messages, and their form on the wire: management datagrams (MADs). */
#ifndef LIBRDMACM_SOFT_MAD_H
#define LIBRDMACM_SOFT_MAD_H

#include <stddef.h>

#include "librdmacm/address.h"

#define MAD_SIZE 256

/* The addresses and the source port, at the front of a request's private data. */
#define MAD_IP_HEADER_SIZE 36

/* The values are the attribute IDs. */
enum mad_kind {
	MAD_REQ = 0x10,	     /* request */
	MAD_MRA = 0x11,	     /* message received: the answer will take a while */
	MAD_REJ = 0x12,	     /* rejection */
	MAD_REP = 0x13,	     /* reply */
	MAD_RTU = 0x14,	     /* ready to use */
	MAD_DREQ = 0x15,     /* request to disconnect */
	MAD_DREP = 0x16,     /* and its reply */
	MAD_SIDR_REQ = 0x17, /* lookup of a datagram service */
	MAD_SIDR_REP = 0x18, /* and its reply */
};

/* The status of a REJ. */
enum {
	REJECT_NO_RESOURCES = 3,
	REJECT_TIMEOUT = 4,
	REJECT_NO_SERVICE = 8,
	REJECT_TRANSPORT = 9,
	REJECT_STALE = 10,
	REJECT_GID = 12,
	REJECT_MTU = 26,
	REJECT_BY_PROGRAM = 28,
	REJECT_VERSION = 31,
	REJECT_VENDOR_OPTION = 35,
};

/* The status of a SIDR_REP. */
enum {
	LOOKUP_FOUND = 0,
	LOOKUP_NO_SERVICE = 1,
	LOOKUP_REJECTED = 2,
	LOOKUP_VERSION = 5,
};

/* What a REJ or an MRA answers. */
enum {
	ANSWERS_REQ = 0,
	ANSWERS_REP = 1,
	ANSWERS_OTHER = 2
};

enum {
	TRANSPORT_RC = 0,
	TRANSPORT_UC = 1,
	TRANSPORT_EXTENDED = 3
};
enum {
	EXTENDED_XRC = 1
};

/* Any message, in host order. Each kind has some of the fields. Times are 4.096 us * 2^n. */
struct mad {
	uint64_t transaction;
	uint64_t service; /* port space << 16 | port */
	uint64_t guid;	  /* the sender's */
	uint32_t kind;
	uint32_t sender;   /* the connection's ID at the sender */
	uint32_t receiver; /* and at the receiver, where that is known */
	uint32_t status;
	uint32_t answers;
	uint32_t qpn;
	uint32_t xrc_qpn;
	uint32_t qkey;
	uint32_t psn;
	uint32_t responder_resources;
	uint32_t initiator_depth;
	uint32_t transport;
	uint32_t extended_transport;
	uint32_t flow_control;
	uint32_t retry_count;
	uint32_t rnr_retry_count;
	uint32_t srq;
	uint32_t receiver_timeout; /* how long the receiver may take to answer */
	uint32_t sender_timeout;   /* and the sender */
	uint32_t cm_retries;
	uint32_t pkey;
	uint32_t mtu;
	uint32_t lids;
	uint32_t flow_label;
	uint32_t traffic_class;
	uint32_t hop_limit;
	uint32_t ack_timeout;
	uint32_t information_size; /* of a REJ that has the GUID as its additional information */
	uint32_t vendor;
	uint32_t vendor_options;
	union ibv_gid sender_gid;
	union ibv_gid receiver_gid;
	uint8_t private_data[224];
};

size_t mad_private_size(enum mad_kind kind);
void mad_encode(const struct mad *message, uint8_t wire[MAD_SIZE]);

/* False for anything but a message of a kind above, in the one version that there is. */
bool mad_decode(const uint8_t wire[MAD_SIZE], struct mad *message);

/* The service of a request, and the IP header in its private data. */
void mad_set_addresses(struct mad *request, uint16_t space, const union address *source,
		       const union address *destination);
bool mad_get_addresses(const struct mad *request, union address *source,
		       union address *destination);

#endif
